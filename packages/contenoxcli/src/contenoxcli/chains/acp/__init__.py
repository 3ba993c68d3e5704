"""Serves a chain as an ACP agent."""
