"""What a session's messages add up to, as plain values. Nothing here does I/O."""
