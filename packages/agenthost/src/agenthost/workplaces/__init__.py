"""Where a job works: the user's folder, a copy of it, or an isolated copy.

How these differ is decided here. Other code asks only whether a job's changes are `in_place`.

Start with `terms.py`, the value that says which it is, and that a follow-up inherits. `opening.py`
creates the workplace for some terms: a `Workplace` (`workplace.py`), a `Copy` (`copy.py`) or an
`Isolated` one (`isolated.py`). Each gives the `Site` at which an agent or a check runs, and reviews
what changed there (`review.py`). `landing.py` has the rules for applying a patch, and undoing it.

`ignored.py` brings the user's ignored files into an isolated copy. `set_up.py` and `leftovers.py`
have the rules for `--setup`.
"""
