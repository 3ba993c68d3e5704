"""ACP_MOCK_SCRIPT: a JSON language in which to write an agent's behaviour, good or bad."""
