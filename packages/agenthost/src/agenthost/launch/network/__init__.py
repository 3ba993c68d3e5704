"""A closed network: the hosts that an agent may reach, and the proxy that is its way out."""
