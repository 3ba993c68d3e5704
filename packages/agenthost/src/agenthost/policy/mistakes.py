"""Patterns that are well formed, but do not say what their author plainly meant.

Most come from the habits of other tools, such as `$HOME/.ssh` or `*.{pem,key}`. A `deny` rule that
never matches looks just like one that works. So a rule that restricts also matches what was meant.
A rule that allows is taken literally, which can only allow less, and its author gets a warning.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from agenthost.policy import meanings

MAX_MEANINGS = 200


@dataclass(frozen=True)
class Mistake:
    sign: str
    """A regular expression that finds the mistake in a pattern."""
    advice: str | None
    """None if the pattern may as well be right as it stands."""
    meant: Callable[[str], Sequence[str]]


@dataclass(frozen=True)
class Syntax:
    """The mistakes that one sort of pattern can have. The first one that is found counts."""

    noun: str
    literal: re.Pattern[str]
    """Finds escaped or quoted text, by which an author says that they do mean a character."""
    mistakes: Sequence[Mistake]

    def mistake_in(self, pattern: str) -> Mistake | None:
        bare = self.literal.sub("\0", pattern)
        return next((each for each in self.mistakes if re.search(each.sign, bare)), None)

    def meanings_of(self, patterns: Iterable[str]) -> tuple[list[str], list[str]]:
        """The further patterns that these were meant as, and those whose meaning cannot be told.

        A pattern can have several mistakes, so each rewritten one is examined again.
        """
        meant: list[str] = []
        unclear: list[str] = []
        for pattern in patterns:
            found = [pattern]
            for each in found:
                if mistake := self.mistake_in(each):
                    more = mistake.meant(each)
                    found += [new for new in dict.fromkeys(more) if new not in found]
                    if not more or len(found) > MAX_MEANINGS:
                        unclear.append(pattern)
                        break
            meant += found[1:MAX_MEANINGS]
        return meant, unclear


def _replacing(regex: str, replacement: str) -> Callable[[str], list[str]]:
    return lambda pattern: [re.sub(regex, replacement, pattern)]


_LIST = "is a list in one string; give each its own quotes"
_BRACES = Mistake(
    r"\{(?=[^{}]*+\})[^{}]*(?:,|\.\.)",
    "has braces, which are not expanded; give each its own quotes",
    meanings.with_braces_expanded,
)
_SYSTEM_FOLDERS = (
    "Applications|Library|System|Users|Volumes|bin|boot|dev|etc|home|lib|lib64|media|mnt|nix|opt"
    "|private|proc|root|run|sbin|snap|srv|sys|tmp|usr|var"
)
_INVISIBLE = r"[\xa0\u200b\ufeff]"
_ESCAPED = re.compile(r"\\\W")

PATHS = Syntax(
    "path",
    _ESCAPED,
    [
        Mistake(
            _INVISIBLE,
            "has an invisible character, as from a web page; type it again",
            lambda path: [re.sub(_INVISIBLE, "", path.replace("\xa0", " "))],
        ),
        Mistake(
            r"^(?:Read|Edit|Write)\(",
            "names a tool; give the path alone, and the tool's kind in 'kinds'",
            lambda path: [meanings.parts_of_call(path)[1].replace("//", "/")],
        ),
        Mistake(
            r"\$[A-Z{(]|^\$home\b|%[A-Z_]{2,}%",
            "has a variable, which is not expanded; '~/' is your home folder, and \\$ a plain $",
            meanings.with_variables_expanded,
        ),
        _BRACES,
        Mistake(r"^file://", "is a URL; give the path alone", _replacing("^file://", "")),
        Mistake(
            r"^\w+://",
            "is a URL, and rules see only paths; decide on the kind 'fetch'",
            lambda path: [path],  # `Rule` asks about every fetch.
        ),
        Mistake(
            r"^\^|\$$|\(\?|\||^\.\*\0",
            "is a regular expression; write a glob, such as '*.pem'",
            meanings.globs_for_regex,
        ),
        Mistake(r"[,;]|\S [*~]|\S \.\w", _LIST, meanings.items_of_list),
        Mistake(r"\\\w", "has a backslash; separate folders with '/'", _replacing(r"\\+", "/")),
        Mistake(r"^\s|\s\Z", "starts or ends with a space; remove it", lambda path: [path.strip()]),
        Mistake(
            r"\[\[:",
            "has a named class, which is not known; write a range, such as '[0-9]'",
            _replacing(r"\[\[:\w*:\][^\]]*\]", "?"),
        ),
        Mistake(
            r"(?:^|/)\[(?:\.\.\.)?[a-z]\w+\](?:/|$)",
            "has [ ], which match one letter; write \\[ and \\]",
            _replacing(r"(?<!\\)[\[\]]", r"\\\g<0>"),
        ),
        Mistake(
            r"/\*\*[^/*]",
            "has '**' within a name, where it stays in one folder; write '**/*'",
            _replacing(r"/\*\*(?=[^/*])", "/**/*"),
        ),
        Mistake(
            r"^/(?:\.\w|\*\.)",
            "starts at the root of the file system; for the working folder, write './'",
            lambda path: [f".{path}"],
        ),
        # In a .gitignore, `/secrets` is a folder at the top of the repository.
        Mistake(rf"^/(?!(?:{_SYSTEM_FOLDERS})(?:/|$))\w", None, lambda path: [f".{path}"]),
    ],
)
COMMANDS = Syntax(
    "command",
    re.compile(r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*+"|\\."""),
    [
        Mistake(r"^\S*,|(?<!\s-\w),\s", _LIST, meanings.items_of_list),
        Mistake(
            r"^(?!(?:.* )?(?:run|rake|rails) ).*:\*$",
            "ends with ':*', which needs a colon; leave it out, as any arguments may follow, or"
            " quote that word",
            _replacing(r":\*$", ""),
        ),
        Mistake(
            r"^\*?-|^\*\S+\*$",
            "starts with an argument; put a program before it, or * for any",
            lambda command: [f"* {command}"],
        ),
        Mistake(
            r"^\S*\?|^\S+\[|^\[\S",
            "has ? or [ ] in its program; the only wildcard is '*'",
            _replacing(r"\?|\[[^\]\s]*\]?", "*"),
        ),
    ],
)
TOOLS = Syntax(
    "tool",
    _ESCAPED,
    [
        Mistake(
            r"^[\w.-]*[^\W_]\(",
            "has arguments; put a command in 'commands', and a path in 'paths'",
            lambda tool: [tool],  # `Rule` moves the argument to those lists.
        ),
        _BRACES,
        Mistake(
            r"^\^|\.\+|_\.\*|\(",
            "is a regular expression; write a glob, such as 'mcp__db__*'",
            meanings.globs_for_regex,
        ),
        Mistake(r"[,|]", _LIST, meanings.items_of_list),
        Mistake(
            r"[\s/:$]|^mcp[_.-](?![_*])|^(?!mcp__|\*).*__",
            "is no tool's name; an MCP tool is 'mcp__SERVER__TOOL'",
            meanings.names_of_mcp_tool,
        ),
        Mistake(
            r"^mcp__(?!.*(?:__.|\*))",
            "names a server, and no tool; write 'mcp__SERVER__*'",
            lambda tool: [f"{tool.rstrip('_')}__*"],
        ),
        Mistake(r"^(?!mcp_)[a-z]", None, meanings.names_of_mcp_tool),
    ],
)
