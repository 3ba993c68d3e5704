"""From a declaration to a running agent: its command, profile, sandbox and secrets."""
