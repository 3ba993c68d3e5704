"""The Agent Client Protocol over any byte stream, in both roles."""
