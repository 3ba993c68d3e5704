"""Rules that are well formed, but cannot match what their author plainly meant.

Most come from the habits of other tools. They matter because a `deny` rule that never matches
looks just like one that works.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from agenthost.policy.actions import TOOL_KINDS
from agenthost.policy.rules import Rule, is_about

_LIST = "is a list in one string; give each its own quotes"

# These tables map a regular expression that detects a mistake to the advice for it. Escaped and
# quoted characters are replaced by NUL before the search, so an author who does mean such a
# character can say so.
_IN_PATHS = {
    r"\$[A-Z{(]|^\$home\b|%[A-Z_]{2,}%": (
        "has a variable, which is not expanded; '~/' is your home folder"
    ),
    r"\{[^{}]*(?:,|\.\.)[^{}]*\}": "has braces, which are not expanded; give each its own quotes",
    r"^(?:Read|Edit|Write)\(": "names a tool; give the path alone, and the tool's kind in 'kinds'",
    r"^\w+://": "is a URL, and rules see only paths; decide on the kind 'fetch'",
    r"^\^|\$$|\(\?|\||^\.\*\0": "is a regular expression; write a glob, such as '*.pem'",
    r"[,;][ *.~/]|\S [*~]|\S \.\w|\.\w+,\w": _LIST,
    r"\\\w": "has a backslash; separate folders with '/'",
    r"^\s|\s\Z": "starts or ends with a space; remove it",
    r"[\xa0\u200b\ufeff]": "has an invisible character, as from a web page; type it again",
    r"\[\[:": "has a named class, which is not known; write a range, such as '[0-9]'",
    r"(?:^|/)\[(?:\.\.\.)?[a-z]\w+\](?:/|$)": "has [ ], which match one letter; write \\[ and \\]",
    r"/\*\*[^/*]": "has '**' within a name, where it stays in one folder; write '**/*'",
    r"^/(?:\.\w|\*\.)": "starts at the root of the file system; for the working folder, write './'",
}
_IN_COMMANDS = {
    r"^\S*,|(?<!\s-\w),\s": _LIST,
    r"^(?!(?:.* )?(?:run|rake|rails) ).*:\*$": (
        "ends with ':*', which needs a colon; leave it out, as any arguments may follow, or quote"
        " that word"
    ),
    r"^\*?-|^\*\S+\*$": "starts with an argument; put a program before it, or * for any",
    r"^\S*\?|^\S+\[|^\[\S": "has ? or [ ] in its program; the only wildcard is '*'",
}
_IN_TOOLS = {
    r"\(": "has arguments; put a command in 'commands', and a path in 'paths'",
    r"[,|{]": _LIST,
    r"^\^|\.\+|_\.\*": "is a regular expression; write a glob, such as 'mcp__db__*'",
    r"[\s/:$]|^mcp[_.-](?![_*])": "is no tool's name; an MCP tool is 'mcp__SERVER__TOOL'",
    r"^mcp__(?!.*(?:__.|\*))": "names a server, and no tool; write 'mcp__SERVER__*'",
}
_QUOTED = re.compile(r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*+"|\\.""")
_ESCAPED = re.compile(r"\\\W")


def mistakes(rules: Sequence[Rule], denied: Collection[str] = ()) -> Iterator[str]:
    """Yield a message, with a remedy, for each mistake. `denied` is the file's `deny` list."""
    for number, rule in enumerate(rules, 1):
        yield from (f"rule {number}: {mistake}" for mistake in _in_rule(rule, denied))


def _in_rule(rule: Rule, denied: Collection[str]) -> Iterator[str]:
    for noun, patterns, literal, signs in (
        ("path", rule.paths, _ESCAPED, _IN_PATHS),
        ("command", rule.commands, _QUOTED, _IN_COMMANDS),
        ("tool", rule.tools, _ESCAPED, _IN_TOOLS),
    ):
        for pattern in patterns:
            bare = literal.sub("\0", pattern)
            if sign := next((sign for sign in signs if re.search(sign, bare)), None):
                yield f"{noun} {pattern!r} {signs[sign]}"
    kinds = {kind for kind in TOOL_KINDS if is_about(rule, kind)}
    if rule.commands and not kinds & {"execute", "other"}:
        yield "its kinds run no commands; add 'execute' to them, or make it two rules"
    elif rule.decision == "allow" and kinds.issubset(denied):
        yield "it allows only kinds that are in 'deny', which no rule loosens; move them to 'ask'"
