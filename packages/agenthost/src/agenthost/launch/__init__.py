"""From a declared agent to the command line that starts it."""
