"""Everything that the user sees."""
