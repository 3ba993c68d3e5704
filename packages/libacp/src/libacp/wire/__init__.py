"""JSON-RPC over a byte stream. Nothing here depends on a version of ACP."""
