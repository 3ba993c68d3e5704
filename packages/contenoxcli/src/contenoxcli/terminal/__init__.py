"""The commands' input and output.

Start with `sinks.py`, where a job's events become text, JSON or NDJSON. `progress.py`, `summary.py`
and `advice.py` have the wording, and `person.py` asks the agent's questions. `running.py` runs a
command's async part with its signals.

Print with `say` and `note` from `text.py`, which neutralise escape sequences. While an agent runs,
`stdout.py` and `stderr.py` keep a stalled reader from blocking the event loop.
"""
