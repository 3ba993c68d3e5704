"""The commands. Each parses its arguments, calls a library and renders the result."""
