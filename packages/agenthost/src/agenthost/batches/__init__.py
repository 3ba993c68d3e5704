"""Many jobs at once: tasks, times agents, times attempts."""
