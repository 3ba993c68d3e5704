"""Runs commands in a bubblewrap sandbox. It knows no agent: a check uses it just as an agent does.

Start with `site.py`. A `Site` says where a process runs, and gives the two things that a sandbox is
made from: a `View` of the files (`view.py`), and a `Network` if that is closed (`egress.py`, served
by the proxy in `network/`).

`sealing.py` completes the view of an isolated job. It shows only the user's toolchains
(`toolchains.py`), their settings without tokens (`scrubbing.py`) and programs (`programs.py`).

`sandbox.py` opens a sandbox. `mounts.py` turns the view into bubblewrap's options, with `layers.py`
and `overlays.py` for writes that are to be discarded. `inside.py` is the first program in the
sandbox, and starts all others. `terminals.py` runs commands at a site, whether or not it has a
sandbox, and `downloads.py` one that needs a registry. `obstacles.py` explains their failures.
"""
