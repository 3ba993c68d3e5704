"""An agent at a URL, and the WebSocket stream that the gateway's server also uses."""
