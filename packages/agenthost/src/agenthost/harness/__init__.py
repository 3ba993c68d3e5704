"""The client role: what the host does when an agent calls back."""
