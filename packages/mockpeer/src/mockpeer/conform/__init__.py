"""Grades the client that drives mockpeer."""

from mockpeer.conform.grader import grade_client

__all__ = ["grade_client"]
