"""The proxy through which a program in a closed network reaches the allowed hosts.

The sandbox has a network of its own with only a loopback. Its listening sockets are passed out to
our process, which accepts their connections and makes the real ones.

Start with `proxy.py`. It gives each connection to a `Relay` (`relay.py`), which finds each
request's destination (`routes.py`) and connects to it (`dialer.py`) if the rules in `hosts.py`
allow that. `sandbox/egress.py` decides which hosts are allowed.
"""
