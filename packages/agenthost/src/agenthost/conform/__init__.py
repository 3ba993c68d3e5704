"""Grades any agent against the protocol.

Each check is a probe, which sends the agent something, or an audit, which reads the recorded frames
afterwards. `libacp.report.toolkit` has both, and `grader.py` puts them in order.
"""

from agenthost.conform.grader import Grade, grade_agent
from libacp.toolkit import claim_exports

__all__ = ["Grade", "grade_agent"]
claim_exports(__name__)
