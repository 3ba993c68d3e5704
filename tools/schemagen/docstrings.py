"""One line for each generated class: where it is used, and its page of the specification.

The schema's own descriptions are not copied. Everything here follows from how the types refer to
each other, so a new type needs nothing, and a new method needs at most a row in `PAGES`.
"""

import re
from collections import defaultdict
from fnmatch import fnmatchcase

# The first pattern that matches a method or a type gives its page. A type that matches none is on
# the page of what uses it. The page `schema` has every type, and serves those without a chapter.
PAGES = {
    "$/cancel_request": "cancellation",
    "initialize": "initialization",
    "auth*": "authentication",
    "logout": "authentication",
    "elicitation/*": "elicitation",
    "fs/*": "file-system",
    "terminal/*": "terminals",
    "session/cancel": "prompt-turn",
    "session/close": "session-setup",
    "session/delete": "session-delete",
    "session/list": "session-list",
    "session/load": "session-setup",
    "session/new": "session-setup",
    "session/prompt": "prompt-turn",
    "session/request_permission": "tool-calls",
    "session/resume": "session-setup",
    "session/set_config_option": "session-config-options",
    "session/set_mode": "session-modes",
    "session/set_title": "session-titles",
    "session/update": "prompt-turn",
    "AuthMethod": "authentication",
    "AvailableCommandsUpdate": "slash-commands",
    "CompactionSummaryChunk": "schema",
    "CompactionUpdate": "schema",
    "ConfigOptionUpdate": "session-config-options",
    "ContentBlock": "content",
    "CurrentModeUpdate": "session-modes",
    "EnvVariable": "session-setup",
    "Notice": "schema",
    "Plan": "agent-plan",
    "PlanRemoved": "agent-plan",
    "PlanUpdate": "agent-plan",
    "SessionConfigOption": "session-config-options",
    "SessionInfoUpdate": "session-list",
    "SessionMessage*": "subagents",
    "SessionModeState": "session-modes",
    "SubagentUpdate": "subagents",
    "SystemPrompt": "schema",
    "ToolCall*": "tool-calls",
}
_USES_SHOWN = 2


def link(page: str) -> str:
    return f"https://agentclientprotocol.com/protocol/v1/{page}"


class Uses:
    """Where each type is used. The generator tells it of every use as it writes one."""

    def __init__(self) -> None:
        self._methods: dict[str, str] = {}
        self._unions: dict[str, str] = {}
        self._fields: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._subclasses: dict[str, list[str]] = defaultdict(list)

    def add_message(self, name: str, method: str) -> None:
        self._methods[name] = method

    def add_kinds(self, union: str, annotation: str) -> None:
        self._unions |= dict.fromkeys(_names_in(annotation), union)

    def add_field(self, owner: str, source: str) -> None:
        field, _, annotation = source.partition(" = ")[0].partition(": ")
        for name in _names_in(annotation):
            self._fields[name].append((owner, field))

    def add_base(self, name: str, base: str) -> None:
        self._subclasses[base].append(name)

    def docstring(self, name: str) -> str:
        return f"{self._use(name)}. {link(self._page(name))}"

    def _use(self, name: str) -> str:
        if method := self._methods.get(name):
            return f"The {'result' if name.endswith('Response') else 'params'} of `{method}`"
        if union := self._unions.get(name):
            return f"A kind of `{union}`"
        if fields := self._fields.get(name):
            return f"Used in {_listed([f'{owner}.{field}' for owner, field in fields])}"
        return f"The base of {_listed(self._subclasses[name])}"

    def _page(self, name: str) -> str:
        method = self._methods.get(name)
        for pattern, page in PAGES.items():
            if fnmatchcase(method or name, pattern):
                return page
        assert method is None, f"add the page of {method} to PAGES"
        owners = [owner for owner, _ in self._fields[name]]
        return self._page(self._unions.get(name) or [*owners, *self._subclasses[name]][0])


def _names_in(annotation: str) -> list[str]:
    return re.findall(r"\b[A-Z]\w+", annotation)


def _listed(names: list[str]) -> str:
    if len(names) > _USES_SHOWN:
        return f"`{names[0]}` and {len(names) - 1} others"
    return " and ".join(f"`{name}`" for name in names)
