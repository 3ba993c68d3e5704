"""ACP_MOCK_REPLAY: the agent's side of a recording, played to any client."""
