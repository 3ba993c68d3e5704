"""Running an agent and its terminals in a bubblewrap sandbox.

Start with `enclosure.py`, which calls the rest in order. `needs.py` lists what the agent may read
and write, as a `View`. `jail.py` turns that into bubblewrap's mounts. `inside.py` is the first
program in the sandbox, and starts the agent and later its terminals. For a closed network,
`egress.py` sets up the proxy.

Under `--isolate`, `credentials.py` lists the secrets to hide, `layers.py` catches writes outside
the copy, and `kept_files.py` saves the few of those that must last.
"""
