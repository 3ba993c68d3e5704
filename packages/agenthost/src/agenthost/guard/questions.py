"""What the guard asks a person, and what may come back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agenthost.policy import Action
from agenthost.state.turn import ToolCall
from libacp import schema as s


@dataclass(frozen=True)
class Question:
    """Something that the policy leaves to a person."""

    session_id: str
    title: str
    action: Action
    diffs: Sequence[s.Diff] = ()
    tool_call: ToolCall | None = None
    """`None` for a file or terminal call."""
    options: Sequence[s.PermissionOption] = ()
    """What the agent offers. Answer with one of these, or with a plain yes or no."""


Answer = bool | s.PermissionOption
Ask = Callable[[Question], Answer | Awaitable[Answer]]
