"""A scriptable ACP agent for testing and grading ACP clients. Spawn it; there is no API."""

__version__ = "0.1.0"
