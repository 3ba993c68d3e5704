"""Driving an agent from the command line: what `run`, `check` and `chat` share."""
