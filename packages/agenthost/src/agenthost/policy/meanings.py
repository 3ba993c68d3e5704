"""Rewrites a pattern from another tool's syntax into ours.

Each function takes a pattern with one kind of mistake, and returns the patterns that its author
plainly meant. It returns none if that cannot be told. `mistakes.py` decides which function applies.
"""

import os
import re

_VARIABLE = re.compile(r"\\[$%]|\$\{(\w+)\}|\$(\w+)|%(\w+)%")
_USUAL_VALUES = {
    "HOME": "~",
    "USERPROFILE": "~",
    "PWD": ".",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
}
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+|(\d{1,2})\.\.(\d{1,2}))\}")
_CALL = re.compile(r"(?s)(?P<tool>[^(]*)\((?P<argument>.*)\)")
_REGEX_PIECE = re.compile(r"(?s)(\\.|\[[^\]]*\]|.)([*+?]?)")


def with_variables_expanded(path: str) -> list[str]:
    """A variable that is not set here could stand for any folder, unless it looks like a name."""

    def value(variable: re.Match[str]) -> str:
        if not variable.lastindex:  # It is escaped.
            return variable[0]
        name = variable[variable.lastindex]
        if found := os.environ.get(name):
            return re.sub(r"[^\w/.-]", r"\\\g<0>", found)
        unset = f"\\{variable[0]}" if _is_part_of_a_name(variable) else "**"
        return _USUAL_VALUES.get(name.upper(), unset)

    expanded = _VARIABLE.sub(value, path)
    if expanded == path or not expanded.strip("*/"):
        return []
    # A job may work in another folder than the one in which Contenox was started.
    return [expanded, re.sub(r"^\$(?:PWD|\{PWD\})(?=/|$)", ".", path)]


def _is_part_of_a_name(variable: re.Match[str]) -> bool:
    """Whether a `$word` is a file's own text, as in `routes/$Id.tsx` or `Outer$Inner.class`.

    Variables are written in capitals, except on Windows, where a path may start with `$AppData/`.
    """
    word, rest = variable[2], variable.string[variable.end() :]
    is_top_folder = variable.start() == 0 and not rest.startswith(".")
    is_recycle_bin = f"{word}{rest}".upper().startswith("RECYCLE.BIN")
    return bool(word) and (is_recycle_bin or not (word.isupper() or is_top_folder))


def with_braces_expanded(pattern: str) -> list[str]:
    """Expands one pair of braces, as a shell would."""
    if not (found := _BRACES.search(pattern)):
        return []
    numbers = found[2] and range(int(found[2]), int(found[3]) + 1)
    choices = map(str, numbers) if numbers else found[1].split(",")
    return [pattern[: found.start()] + each.strip() + pattern[found.end() :] for each in choices]


def items_of_list(pattern: str) -> list[str]:
    """Splits at commas, semicolons and bars or, if there are none, at spaces."""
    items = re.split("[,;|]", pattern) if re.search("[,;|]", pattern) else pattern.split()
    # `*,v` names files with a comma. Nobody would list `*` beside other patterns.
    if any(re.fullmatch(r"[*/]+", item.strip()) for item in items):
        return [pattern]
    return [item.strip() for item in items if item.strip()]


def parts_of_call(pattern: str) -> tuple[str, str]:
    """The tool and the argument of a pattern in Claude Code's syntax, such as `Read(.env)`."""
    found = _CALL.fullmatch(pattern)
    return (found["tool"], found["argument"]) if found else (pattern.partition("(")[0], "")


def globs_for_regex(regex: str) -> list[str]:
    """Globs that match at least the names that a simple regular expression would find."""
    if group := re.search(r"\((?:\?:)?([^()?][^()]*)\)(\??)(?![*+{])", regex):
        choices = [*group[1].split("|"), *([""] if group[2] else [])]
        regexes = [regex[: group.start()] + each + regex[group.end() :] for each in choices]
    elif "|" in regex and "(" not in regex:
        regexes = regex.split("|")
    else:
        return _glob_for_sequence(regex)
    # The next round expands any further group, so the bound on all meanings holds here too.
    return [each for regex in regexes for each in _next_round(regex)]


def _next_round(regex: str) -> list[str]:
    return [regex] if re.search("[(|]", regex) else _glob_for_sequence(regex)


def _glob_for_sequence(regex: str) -> list[str]:
    if re.search(r"(?<!\\)[(){]", regex):
        return []
    glob = "" if regex.startswith("^") else "*"
    # People mix the two syntaxes, as in `*.pem|*.key`, so a lone star is a glob's.
    for piece, repeats in _REGEX_PIECE.findall(regex.removeprefix("^").removesuffix("$")):
        if repeats or piece == "*":
            glob += "*"
        elif re.fullmatch(r"\\[a-zA-Z]", piece):
            glob += "?"
        else:
            glob += piece.removeprefix("\\") if piece in ("\\.", "\\/", "\\-") else piece
    glob = re.sub(r"\*+", "*", glob + ("" if regex.endswith("$") else "*"))
    if not glob.strip("*/"):
        return []
    if "/" not in glob:
        return [glob]
    # In a regular expression, `.*` and an open start also match slashes. A glob's star does not.
    deep = re.sub(r"/\*(?=[^/])", "/**/*", glob).replace("/*/", "/**/*/")
    return [re.sub(r"^\*/", "**/", deep) if deep.startswith("*/") else re.sub(r"^\*", "**/*", deep)]


def names_of_mcp_tool(name: str) -> list[str]:
    """A name that lacks `mcp__` may be a server's, a tool's, or both with some separator."""
    name = re.sub(r"[\s/:.]+", "__", re.sub(r"^mcp[\s/:._-]+", "", name.strip()))
    if "__" in name:
        return [f"mcp__{name}"]
    if "_" in name:
        return [f"mcp__{name}*", f"mcp__*__{name}"]
    return [f"mcp__{name}__*"]
