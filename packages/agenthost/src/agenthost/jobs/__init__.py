"""Runs a job: one agent on one prompt, with its checks and its record.

Start with `run`, the entry point, and then `course`, which takes a job through these steps:

- `job`: the options, as a plain value.
- `plan`: the options checked and resolved, before anything starts.
- `workplace`: the folder or copy in which the agent works, and the review of what changed.
- `conversation`: the running agent, whose activity becomes events.
- `attempts`: the prompt, the checks (`verify`, `schema`) and the retries.

Throughout, `control` holds the timeout and the cause of failure, `budget` and `silence` enforce the
other limits, and `record_writer` saves the events. `continuing`, `detached` and `kept` implement
`--continue`, `--detach` and `--keep`.
"""
