"""Starting an agent: from its declaration to a byte stream that speaks ACP.

Start with `launch.py`, which gathers every decision about an agent's start into one `Launch` value.
`running.py` then starts the process, or connects to an agent at a URL (`websocket/`).

`profiles/` has what we know about particular agents, `sandbox/` confines an agent with bubblewrap,
and `network/` is the proxy of a sandbox whose network is closed. `relocation.py` and `isolation.py`
adapt a launch to `--copy` and `--isolate`, and `fetchers.py` has what npx and uvx need.
"""
