"""What the guard asks a person, and what may come back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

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
    arguments: Any = None
    """The tool's input, if the agent gave one."""
    texts: Sequence[str] = ()
    """What else the agent says of the call, such as a plan."""
    others: Sequence["Question"] = ()
    """More calls that the same answer allows. Some agents ask about several at once."""
    is_choice: bool = False
    """Whether the options are answers to a question, so that a plain yes picks none."""


Answer = bool | s.PermissionOption
Ask = Callable[[Question], Answer | Awaitable[Answer]]
