"""A scriptable ACP agent for testing and grading ACP clients."""
