"""Rules that decide what the model answers, from the content of the conversation alone."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .conversation import Json, ModelRequest

DEFAULT_REPLY = "No rule matched."
# The usage that every answer reports.
INPUT_TOKENS = 11
OUTPUT_TOKENS = 7


@dataclass(frozen=True)
class ToolCall:
    """A call that the model makes. Only OpenAI's responses dialect has a `namespace`.

    `unless_told` maps an argument to a sentence of the agent's that makes the model leave it out.
    """

    name: str
    arguments: Json = field(default_factory=dict)
    namespace: str | None = None
    unless_told: Mapping[str, str] = field(default_factory=dict)

    def obeying(self, request: ModelRequest) -> "ToolCall":
        told = "\n".join(request.texts("system"))
        banned = [name for name, sentence in self.unless_told.items() if sentence in told]
        if not banned:  # A test may give arguments that are no object.
            return self
        return replace(self, arguments={k: v for k, v in self.arguments.items() if k not in banned})


@dataclass(frozen=True)
class Rule:
    """When the user's latest text contains `when`, make `calls`, one a request, then say `say`.

    `status` sends that HTTP error in place of `say`. Two faults spoil each answer: `cut` drops the
    connection after the first word, and `stall` waits there until the server is released. With
    `times`, the rule answers that many requests and then gives way to later rules. With
    `in_one_piece`, the text is not streamed word by word.
    """

    when: str
    say: str = "Done."
    calls: Sequence[ToolCall] = ()
    status: int | None = None
    cut: bool = False
    stall: bool = False
    times: int | None = None
    in_one_piece: bool = False


@dataclass(frozen=True)
class Answer:
    """One answer of the model: a tool call, or else text."""

    text: str = ""
    call: ToolCall | None = None
    in_one_piece: bool = False
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def words(self) -> list[str]:
        """The pieces in which the text is streamed."""
        return [self.text] if self.in_one_piece else re.findall(r"\S+\s*|\s+", self.text)


def choose(rules: Sequence[Rule], request: ModelRequest) -> tuple[Rule, Answer]:
    """Find the first rule for the latest user text of this turn, and its next step."""
    results = 0
    for role, text in reversed(request.entries):
        if role == "reply":
            break
        results += role == "result"
        # Agents add user texts of their own during a turn, so one that fits no rule is passed over.
        rule = next((rule for rule in rules if role == "user" and rule.when in text), None)
        if rule is None:
            continue
        # A side request, for a title say, quotes the prompt but offers no tools.
        if request.tools and results < len(rule.calls):
            return rule, Answer(call=rule.calls[results].obeying(request))
        return rule, Answer(rule.say, in_one_piece=rule.in_one_piece)
    return Rule(""), Answer(DEFAULT_REPLY)
