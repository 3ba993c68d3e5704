"""ACP over a WebSocket.

`client.py` connects to an agent at a URL. `stream.py` adapts the socket to a byte stream, for that
client and for the gateway's server.
"""
