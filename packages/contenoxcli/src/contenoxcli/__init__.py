"""The `contenox` command. Its interface is the command line; it exports no Python names."""

__all__: list[str] = []
