"""Grades any agent against the protocol."""

from agenthost.conform.grader import TIMEOUT_SECONDS, Grade, grade_agent

__all__ = ["TIMEOUT_SECONDS", "Grade", "grade_agent"]
