"""A job: an agent, a prompt and a policy, run to a result."""
