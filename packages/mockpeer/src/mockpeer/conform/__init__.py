"""Grades the client that drives mockpeer."""
