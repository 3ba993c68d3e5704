"""The host's side of a connection: it sends prompts, and feeds each session's guard."""
