"""What one turn adds up to."""

from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any, Literal

from agenthost.errors import BadRequest
from libacp import encode
from libacp import schema as s

_MERGED = ("title", "kind", "status", "content", "locations", "raw_input", "raw_output")


@dataclass(eq=False)
class ToolCall:
    """The latest state of a tool call, merged from all that the agent said of it."""

    id: str
    title: str = ""
    kind: str = "other"
    status: str = "pending"
    content: list[s.ToolCallContent] = field(default_factory=list)
    locations: list[s.ToolCallLocation] = field(default_factory=list)
    raw_input: Any = None
    raw_output: Any = None
    _places: dict[str, None] = field(default_factory=dict, repr=False)
    """Every location and diff path that it has had: an update replaces whole lists."""

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def diffs(self) -> list[s.Diff]:
        return [item for item in self.content if isinstance(item, s.Diff)]

    def as_json(self) -> dict[str, Any]:
        """The call as `contenox run --json` prints it."""
        return {
            "id": self.id,
            "title": self.title,
            "kind": self.kind,
            "status": self.status,
            "locations": [encode(location) for location in self.locations],
            "content": [encode(item) for item in self.content],
            "raw_input": self.raw_input,
            "raw_output": self.raw_output,
        }

    def _merge(self, update: s.ToolCall | s.ToolCallUpdate) -> None:
        given = update.model_fields_set
        for name in _MERGED:
            if name in given and (value := getattr(update, name)) is not None:
                setattr(self, name, value)
        for place in self.locations:
            self._places[place.path] = None
        for diff in self.diffs:
            self._places[diff.path] = None


@dataclass(frozen=True)
class Permission:
    """One decision on something that the agent wanted to do."""

    title: str
    kind: str
    outcome: Literal["allowed", "denied", "cancelled"]
    reason: str
    tool_call_id: str | None = None
    """`None` for a file or terminal call."""
    option_id: str | None = None
    allowing_kind: str | None = None
    """For a denial: the kind that the policy would have to allow, if that would be enough."""
    allowing_folder: Path | None = None
    """For a call outside the session's folders: the folder that the session would need."""

    def as_json(self) -> dict[str, Any]:
        """The decision as `contenox run --json` prints it."""
        keys = ("tool_call_id", "title", "kind", "outcome", "option_id", "reason")
        return {key: getattr(self, key) for key in keys}


@dataclass(eq=False)
class Turn:
    """A prompt's result. What the agent sends late is added until the next prompt starts."""

    stop_reason: str | None = None
    """`None` until the turn ends, and if it failed. `cancelled` whenever we cancelled it."""
    plan: list[s.PlanEntry] = field(default_factory=list)
    usage: s.UsageUpdate | None = None
    permissions: list[Permission] = field(default_factory=list)
    unasked: list[ToolCall] = field(default_factory=list)
    """Tool calls that completed without a grant, though the policy does not allow them."""
    changed_files_unasked: bool = False
    """Whether one of those changed the session's folders. That cancels the turn."""
    _tool_calls: dict[str, ToolCall] = field(default_factory=dict, repr=False)
    _text: StringIO | None = field(default_factory=lambda: StringIO(newline=""), repr=False)

    @property
    def text(self) -> str:
        """The agent's reply."""
        if self._text is None:
            raise BadRequest("this turn's text was not collected; pass collect=True")
        return self._text.getvalue()

    @property
    def tool_calls(self) -> list[ToolCall]:
        return list(self._tool_calls.values())
