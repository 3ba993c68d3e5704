"""Grades any agent against the protocol."""

from agenthost.conform.grader import TIMEOUT_SECONDS, Grade, grade_agent
from libacp.toolkit import claim_exports

__all__ = ["TIMEOUT_SECONDS", "Grade", "grade_agent"]
claim_exports(__name__)
