"""Finding out what changed in a folder, and applying or undoing that as a patch.

Start with `baseline.py`. A `Baseline` is a folder's first snapshot (`snapshots.py`), with which the
files are compared later (`differences.py`). `checkout.py` writes a snapshot out as a copy. These
run git on a git folder of our own (`git.py`). The user's is only read (`repository.py`).

A patch's text is for people. To apply one, we use the whole files from before and after, which its
record holds (`versions.py`). `merging.py` merges those with the user's folder, `uncommitted.py`
finds the user's work that the result would discard, and `transfer.py` moves it in. The last three
reach the folder only through `folder.py`, which follows no symlink.
"""
