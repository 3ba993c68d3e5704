"""A conversation with an agent: what its updates add up to, and how it is driven."""
