"""The `contenox` command. Its interface is the command line; it exports no Python names.

`entry.py` starts the program, and `main.py` runs one command and turns its errors into exit codes.
To follow a job, start with `commands/run.py`.

`commands/` has the commands, and `terminal/` their input and output. `chat/`, `batches/`, `chains/`
and `keeper/` hold what is particular to `chat`, `batch`, `acp` and `run --keep`.
"""
