"""Starting an agent: from its declaration to a byte stream that speaks ACP.

Start with `launch.py`, which gathers every decision about an agent's start into one `Launch` value.
`running.py` then starts the process, or connects to an agent at a URL (`websocket/`).

For a sandbox, `needs.py` turns what the agent needs into a view and a network, and `sandboxed.py`
starts it there. A sandbox may discard what the agent writes: then `logins.py` keeps its login in
step with the real one, and `write_back.py` saves its conversations. `fetchers.py` has what npx and
uvx need, and `delegation.py` what a chain needs.
"""
