"""A turn, with its tool calls and the decisions made on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from agenthost.state.reply import Reply
from libacp import encode
from libacp import schema as s

_MERGED = ("title", "kind", "status", "content", "locations", "raw_input", "raw_output")
PASSIVE_KINDS = ("read", "search", "think")
_KNOWN_TEXTS = 8


@dataclass
class Known:
    """What an agent has said about a tool call over all its updates.

    In ACP an update replaces a field, so a call's input or diff is often gone by the time it
    completes. The guard needs those details to judge the call, so they are accumulated here.
    """

    announced: bool = False
    """Whether an update named the call.

    If not, its id has appeared only in a permission request.
    """
    name: str = ""
    meta: dict[str, Any] = field(default_factory=dict)
    """The first value of each key of its `_meta`, where some agents name the tool."""
    kind: str = "other"
    places: dict[str, None] = field(default_factory=dict)
    """Every path that its locations and diffs have named, as an ordered set."""
    diffs: list[s.Diff] = field(default_factory=list)
    input: Any = None
    texts: list[str] = field(default_factory=list)
    """Its text content from before it ran. Later text is its output."""
    change: str = "edit"
    """For a call that changed files without asking, the kind that the guard inferred."""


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
    _known: Known = field(default_factory=Known, repr=False)

    @property
    def ended(self) -> bool:
        """Whether the call has completed or failed."""
        return self.status in ("completed", "failed")

    @property
    def diffs(self) -> list[s.Diff]:
        """The file changes in the call's `content`."""
        return [item for item in self.content if isinstance(item, s.Diff)]

    @property
    def _output(self) -> str:
        """The text of the call's content, and the texts at the top of its raw output."""
        blocks = (item.content for item in self.content if isinstance(item, s.Content))
        raw = self.raw_output.values() if isinstance(self.raw_output, dict) else [self.raw_output]
        texts = (*(getattr(block, "text", None) for block in blocks), *raw)
        return "\n".join(text for text in texts if isinstance(text, str))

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
        known = self._known
        known.name = update.name or known.name
        known.meta = (update.meta or {}) | known.meta
        # If a kind reverts to `other`, keep the earlier one. The exception is a passive kind, which
        # would let the call pass as a mere read.
        if self.kind != "other" or known.kind in PASSIVE_KINDS:
            known.kind = self.kind
        known.diffs = self.diffs or known.diffs
        known.places |= dict.fromkeys(place.path for place in self.locations)
        known.places |= dict.fromkeys(diff.path for diff in self.diffs)
        if isinstance(update.raw_input, dict) and isinstance(known.input, dict):
            known.input = known.input | {k: v for k, v in update.raw_input.items() if v or v == 0}
        else:
            known.input = update.raw_input or known.input
        self.raw_input = self.raw_input or known.input or self.raw_input
        if self.status == "pending" or not known.texts:
            self._keep_texts(update.content or ())

    def _keep_texts(self, content: Iterable[s.ToolCallContent]) -> None:
        for part in () if self.ended else content:
            if isinstance(part, s.Content) and isinstance(part.content, s.TextContent):
                text = part.content.text
                # An agent that streams a call's arguments sends a longer version each time.
                others = [old for old in self._known.texts if not text.startswith(old)]
                self._known.texts = [*others, text][-_KNOWN_TEXTS:]


@dataclass(frozen=True)
class Permission:
    """One decision on something that the agent wanted to do.

    `title` and `kind` describe the action, and `reason` says who or what decided. The outcome is
    `cancelled` if the turn ended, or the question was withdrawn, before there was a decision.
    `option_id` is the agent's option that was selected, if any.
    """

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
    allowing_rules: str | None = None
    """For a denial: the narrowest rules that would allow it, as TOML for a policy file."""

    def as_json(self) -> dict[str, Any]:
        """The decision as `contenox run --json` prints it."""
        keys = ("tool_call_id", "title", "kind", "outcome", "option_id", "reason")
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Tokens:
    """The tokens that were used, as the agent counts them. `cached` were read from a cache."""

    input: int
    output: int
    cached: int


def tokens_in(response: s.PromptResponse) -> Tokens | None:
    """The counts in a response's `usage`. That is not yet stable ACP, but most agents send it."""
    usage = (response.model_extra or {}).get("usage")
    if not isinstance(usage, dict) or type(usage.get("inputTokens")) is not int:
        return None
    counts = (usage.get(key) for key in ("inputTokens", "outputTokens", "cachedReadTokens"))
    return Tokens(*(count if type(count) is int else 0 for count in counts))


@dataclass(eq=False)
class Turn:
    """One prompt's outcome: the agent's reply, its tool calls, and the decisions on them.

    It fills in while the turn runs. Some agents send updates after their answer, and those are
    added until the next prompt starts.
    """

    stop_reason: str | None = None
    """`None` until the turn ends, and if it failed. `cancelled` whenever we cancelled it."""
    plan: list[s.PlanEntry] = field(default_factory=list)
    usage: s.UsageUpdate | None = None
    permissions: list[Permission] = field(default_factory=list)
    unasked: list[ToolCall] = field(default_factory=list)
    """Tool calls that completed without a grant, though the policy does not allow them."""
    changed_files_unasked: bool = False
    """Whether one of those changed the session's folders. That cancels the turn."""
    tokens: Tokens | None = None
    model_failed: bool = False
    """Whether the agent gave a sign that its model failed, though it may have ended normally."""
    _model_error: str = field(default="", repr=False)
    _tool_calls: dict[str, ToolCall] = field(default_factory=dict, repr=False)
    _reply: Reply = field(default_factory=Reply, repr=False)

    @property
    def messages(self) -> list[str]:
        """The agent's reply. A tool call, or a new `messageId`, begins another message."""
        return self._reply.messages

    @property
    def text(self) -> str:
        """The `messages`, with a blank line between them."""
        return "\n\n".join(self.messages)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The turn's tool calls, each in its latest state."""
        return list(self._tool_calls.values())


def output_of(call: ToolCall) -> str:
    """What a tool call has printed: the text of its content, or else that of its raw output."""
    blocks = (item.content for item in call.content if isinstance(item, s.Content))
    text = "\n".join(block.text for block in blocks if isinstance(block, s.TextContent))
    raw = call.raw_output if isinstance(call.raw_output, dict) else {"output": call.raw_output}
    named = (raw.get(key) for key in ("output", "aggregated_output", "formatted_output", "stdout"))
    return text or next((each for each in named if isinstance(each, str)), call._output)
