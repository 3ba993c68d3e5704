"""The question that the guard has for a person, and the type of the answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ForwardRef, TypeAlias

from agenthost.policy import Action
from agenthost.state.turn import ToolCall
from libacp import schema as s


@dataclass(frozen=True)
class Question:
    """A request for approval, as an `ask` callback receives it.

    `title` describes it for a person, `action` is what the policy judged, and `diffs` show the
    proposed changes, if they are known. Answer with True to approve, False to deny, or one of
    `options`.
    """

    session_id: str
    title: str
    action: Action
    diffs: Sequence[s.Diff] = ()
    tool_call: ToolCall | None = None
    """`None` for a file or terminal call."""
    options: Sequence[s.PermissionOption] = ()
    """The choices that the agent offers. There are none for a file or terminal call."""
    arguments: Any = None
    """The tool's input, if the agent gave one."""
    texts: Sequence[str] = ()
    """What else the agent says of the call, such as a plan."""
    others: Sequence[Question] = ()
    """More calls that the same answer allows. Some agents ask about several at once."""
    is_choice: bool = False
    """Whether `options` answer a multiple-choice question. True then picks none, and denies."""


if TYPE_CHECKING:
    Answer: TypeAlias = bool | s.PermissionOption
else:
    # Naming a class of the schema would create it now. A plain string would be evaluated in the
    # module of each program that uses the alias.
    Answer = ForwardRef("bool | s.PermissionOption", module=__name__)

Ask = Callable[[Question], Answer | Awaitable[Answer]]
