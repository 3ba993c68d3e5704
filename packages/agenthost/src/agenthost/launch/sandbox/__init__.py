"""Running an agent and its terminals under bubblewrap."""
