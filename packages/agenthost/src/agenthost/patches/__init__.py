"""Finding out what a job changed, and applying or undoing that as a patch. git does the work.

Start with `watch.py`. A `Watch` takes a snapshot of a folder (`snapshots.py`), makes a copy if
asked to, and later compares the files with that snapshot (`differences.py`). `judging.py` checks
the changed files against the policy. `transfer.py` applies a patch to the user's folder, or undoes
it.

All of this runs git on a git folder of our own (`git.py`). The user's is only read
(`repository.py`).
"""
