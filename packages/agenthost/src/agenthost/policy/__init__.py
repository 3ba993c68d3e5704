"""What an agent may do: decisions by tool kind, refined by rules on paths and commands."""

from agenthost.errors import PolicyError
from agenthost.policy.actions import TOOL_KINDS, Action, Decision, Verdict
from agenthost.policy.policy import Policy
from agenthost.policy.rules import Rule
from agenthost.policy.shell import same_command

__all__ = [
    "TOOL_KINDS",
    "Action",
    "Decision",
    "Policy",
    "PolicyError",
    "Rule",
    "Verdict",
    "same_command",
]
