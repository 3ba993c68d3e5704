"""Runs a job: one agent on one prompt, with its checks and its record.

A job passes through these modules in order:

- `options`: the table of options, which every front end reads. `values` has their types.
- `job`: an agent, a prompt and options, with what `follow_up` inherits from earlier jobs, and
  the defaults of a `project` file. `approving` asks about that file, and `trial` tries a new one.
- `course`: takes the job through the steps below, and sums up its result.
- `plan`: the options checked and resolved, before anything starts.
- `workplace_driver`: the job's use of its workplace, from its first snapshot to its patch.
- `talk`: the `conversation` with the agent, in which `attempts` checks its work and retries.

Throughout, `control` holds the timeout and the cause of failure, `budget` and `silence` enforce the
other limits, and `record_writer` saves the events. `run` is the entry point for Python, and
`saved_job` for jobs that have ended. `detached` and `kept` implement `--detach` and `--keep`, and
`recovery` deals with jobs that died.
"""
