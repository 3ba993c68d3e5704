"""A declared ACP agent made live.

async with connect(agent, Harness(Policy(allow={"edit"}))) as conn:
    session = await conn.new_session(cwd=".")
    turn = await session.prompt("Fix the failing test")
"""

from agenthost.connecting import connect
from agenthost.connection import Connection
from agenthost.errors import (
    AgentError,
    AgentFailed,
    BadRequest,
    CannotContinue,
    HostError,
    LoginRequired,
    PolicyError,
    SandboxError,
)
from agenthost.harness.harness import Harness
from agenthost.harness.permissions import Question
from agenthost.harness.scripted import ScriptedHarness
from agenthost.launch.profiles import profile_name
from agenthost.policy import Action, Policy, Rule
from agenthost.session.named import named_session
from agenthost.session.session import Session
from agenthost.session.stream import Updates
from agenthost.session.turn import Permission, ToolCall, Turn
from libacp.toolkit import claim_exports

__all__ = [
    "Action",
    "AgentError",
    "AgentFailed",
    "BadRequest",
    "CannotContinue",
    "Connection",
    "Harness",
    "HostError",
    "LoginRequired",
    "Permission",
    "Policy",
    "PolicyError",
    "Question",
    "Rule",
    "SandboxError",
    "ScriptedHarness",
    "Session",
    "ToolCall",
    "Turn",
    "Updates",
    "connect",
    "named_session",
    "profile_name",
]
claim_exports(__name__)
