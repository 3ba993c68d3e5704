"""`run --keep`: the keeper, a background process that holds a session's agent between jobs.

A later `contenox run` hands its whole command over to the keeper, which saves both the agent's
start and our own imports. Start with `client.py`, which describes the hand-over. `keeper.py` is the
other side, and `commands/roles.py` is where the `run` command takes part.
"""
