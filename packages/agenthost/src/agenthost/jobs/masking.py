"""Keeps keys and tokens out of a job's events and its result.

An agent that runs `env` repeats its API key, and a job's output often ends up in a CI log or an
uploaded file. The patch is never masked, since it must still apply.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel

from agenthost.state import events
from agenthost.state.result import Result
from libacp.toolkit import Masker, StreamMasker, mask_strings

T = TypeVar("T")

_AGENTS_WORDS = ("text", "messages", "tool_calls", "permissions", "unasked")


class KeyMasker:
    """Applies `mask`, an agent's `Secrets.mask_keys`, to its updates, other events and result."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self._text, self._reply = StreamMasker(mask), StreamMasker(mask)
        self._last_chunk: events.Updated | None = None

    def updates(self, event: events.Updated) -> list[events.Updated]:
        """The masked updates to show in place of this one.

        A key can be split between two chunks of a message, so an ending that could be the start of
        one is held back until the message goes on or ends, or until `rest`.
        """
        if not self._mask.has_secrets:
            return [event]
        sent, last = event.as_sent, self._last_chunk
        is_chunk = event.is_text_chunk
        earlier = self.rest() if last and _ends_message(last, event) else []
        if not is_chunk:
            if (shown := self(sent)) != sent:
                event = replace(event, update=self(event.update), as_sent=shown)
            return [*earlier, event]
        update: Any = event.update
        self._last_chunk, text = event, self._text.feed(update.content.text)
        reply = event.reply and self._reply.feed(event.reply)
        is_same = text == update.content.text and reply == event.reply
        return [*earlier, event if is_same else _with_text(event, text, reply)]

    def rest(self) -> list[events.Updated]:
        """An update with the text that is still held back, if there is any."""
        last, self._last_chunk = self._last_chunk, None
        text, reply = self._text.end(), self._reply.end()
        if last is None or not (text or reply):
            return []
        return [_with_text(last, text, None if last.reply is None else reply)]

    def __call__(self, value: T) -> T:
        """A masked copy of a text, of JSON data, of a protocol message or of a dataclass."""
        if not self._mask.has_secrets:
            return value
        masked: T = mask_strings(value, self._mask, self._mask_object)
        return masked

    def result(self, result: Result) -> Result:
        return replace(result, **self({key: getattr(result, key) for key in _AGENTS_WORDS}))

    def _mask_object(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            given = {name: item for name, item in value if name in value.model_fields_set}
            return value.model_copy(update=self(given))
        if not is_dataclass(value) or isinstance(value, type):
            return value
        public = {f.name: getattr(value, f.name) for f in fields(value) if f.name[0] != "_"}
        shown = {name: self(item) for name, item in public.items()}
        # Tool calls are compared by identity, so one that needs no mask must stay the same object.
        return value if shown == public else replace(value, **shown)


def _ends_message(chunk: events.Updated, later: events.Updated) -> bool:
    """Updates such as a usage or a plan may come in the middle of a message, and do not end it."""
    if not later.is_text_chunk:
        kind = later.as_sent["sessionUpdate"]
        return bool(kind == "tool_call" or kind.endswith("_chunk"))
    return chunk.message_key != later.message_key


def _with_text(chunk: events.Updated, text: str, reply: str | None) -> events.Updated:
    update: Any = chunk.update
    content = update.content.model_copy(update={"text": text})
    return replace(
        chunk,
        update=update.model_copy(update={"content": content}),
        as_sent=chunk.as_sent | {"content": chunk.as_sent["content"] | {"text": text}},
        reply=reply,
    )
