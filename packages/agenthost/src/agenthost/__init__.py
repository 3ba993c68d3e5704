"""A declared ACP agent made live: connections, sessions, policy and sandbox."""
