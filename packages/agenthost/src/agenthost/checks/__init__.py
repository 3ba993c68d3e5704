"""The checks that decide whether a job's work is good.

Start with `check.py`: a check is a call that takes an `Attempt` and returns an `Outcome`.
`schema.py` validates the reply, and `conflicts.py` looks for conflict markers. `command.py` gives
the work a verdict, with these:

- `splitting`, `rust_tests`: the mixtures of old and new code and tests that are to be run.
- `tree_runner`, `start_state`: running the set-up and the checks on one such state of the files.
- `running`, `lines`, `runners/`: one shell line, and the result of each test in it, as in `runs`.
- `judging`, `findings`, `matching`, `recipes`: from those runs to the verdict, with no I/O.
- `feedback`: what the agent is told before a retry.
"""
