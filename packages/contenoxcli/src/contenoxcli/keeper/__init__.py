"""`--keep`: a process that holds a conversation's agent, and runs its next command."""
