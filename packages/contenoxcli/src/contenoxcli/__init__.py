"""The `contenox` command. Its interface is the command line; it exports no Python names."""
