"""Profiles: what each known agent needs in order to work, and to ask before it acts.

ACP does not oblige an agent to request permission, and a policy can judge only what is requested. A
profile names the mode or the variables that make one agent ask, and also the folders and hosts that
it needs in a sandbox.

Start with `profiles.toml`, which has the data and explains each key. `profile.py` picks and applies
a profile. opencode and Kilo need code as well, in `opencode.py` and `opencode_config.py`.
"""
