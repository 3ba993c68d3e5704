"""The commands. Each parses its arguments, calls a library and prints the result.

`table.py` maps each command to its function, whose docstring is its `--help`. Start with `run.py`,
which takes its options from `options.py` and runs its job through `one_job.py`. `defaults.py` fills
in what `agent set` stored.
"""
