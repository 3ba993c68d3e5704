"""The command, path and tool patterns of a rule.

Each has two ways to match. `covers` is for `allow` rules, and is true only for a certain match.
`catches` is for `ask` and `deny` rules, and errs towards matching.
"""

import os
import re
from fnmatch import translate
from pathlib import Path

from agenthost.errors import PolicyError
from agenthost.policy.actions import MCP_PREFIX, PATCH_TOOL, Action
from agenthost.policy.globs import Glob
from agenthost.policy.shell import Survey, program_name, split_words
from agenthost.policy.workspace import Workspace, as_named


class CommandPattern:
    """The leading words of a command, where `*` stands for any text within one word."""

    def __init__(self, text: str) -> None:
        words = split_words(text, globs=True)
        if not words:
            raise PolicyError(
                f"command {text!r} must be a program and its first arguments, such as"
                " 'git status', with no variables, pipes or other shell syntax"
            )
        # More words may always follow, so `git log *` says the same as `git log`.
        while len(words) > 1 and words[-1] == "*":
            words = words[:-1]
        self._words = [_wildcard(word) for word in words]
        self._program = _wildcard(program_name(words[0]))
        self._slashes = words[0].count("/")

    def covers(self, argv: tuple[str, ...]) -> bool:
        return (
            len(argv) >= len(self._words)
            and argv[0].count("/") == self._slashes
            and all(
                pattern.fullmatch(word) for pattern, word in zip(self._words, argv, strict=False)
            )
        )

    def catches(self, survey: Survey) -> bool:
        """Whether a command has our program and our words in order, as in `git -C app push`."""
        for arguments in survey.arguments_of(self._program):
            rest = iter(arguments)
            if all(any(map(pattern.fullmatch, rest)) for pattern in self._words[1:]):
                return True
        return False


class PathPattern:
    """A gitignore glob, split into a literal base folder and a glob for what is below it.

    The paths given to its methods are absolute and end with a slash, as in `workspace.py`.
    """

    def __init__(self, text: str) -> None:
        if not text.strip() or text.startswith("!") or "\0" in text:
            raise PolicyError(
                f"path {text!r} must be a glob such as 'src/**'; there is no '!', as the strictest"
                " rule always wins"
            )
        try:
            parts = Path(text).expanduser().parts if text.startswith("~") else Path(text).parts
        except RuntimeError as error:
            raise PolicyError(f"path {text!r} names no home folder; try './{text}'") from error
        is_bare_name = "/" not in text.rstrip("/") and text[0] != "~" and text.strip("./") != ""
        self._floats = is_bare_name or text.startswith("**/")
        if is_bare_name:
            parts = ("**", *parts)
        literal = next((i for i, p in enumerate(parts) if re.search(r"[*?\[\\]", p)), len(parts))
        if ".." in parts[literal:]:
            raise PolicyError(f"path {text!r} has '..' after a wildcard; spell the folder out")
        self._base = str(Path(*parts[:literal])) if literal else ""
        glob = "/".join(parts[literal:])
        if glob and text.endswith("/"):
            glob += "/"
        try:
            self._glob = Glob(glob)
        except ValueError as error:
            raise PolicyError(f"path {text!r} is not a valid glob; check its [ ] and \\") from error

    def covers(self, path: str, workspace: Workspace) -> bool:
        return any(
            path.startswith(base) and self._glob.matches(path.removeprefix(base), path)
            for base in workspace.spellings(self._base, trust_own_links=False)
        )

    def catches(self, path: str, workspace: Workspace, *, with_contents: bool) -> bool:
        """Whether the path matches in any letter case, since some file systems ignore case.

        With `with_contents`, a folder above the pattern's base matches too: deleting or moving that
        folder takes the protected files with it.
        """
        bases = workspace.spellings(self._base, trust_own_links=True)
        if self._floats and not path.startswith(tuple(bases)):
            # A name such as `.env` is as secret in an added folder as in the working one.
            bases = {as_named(os.path.commonpath([path, base])) for base in bases}
        folded = path.lower()
        for base in map(str.lower, bases):
            if with_contents and base.startswith(folded):
                return True
            below = folded.removeprefix(base)
            if folded.startswith(base) and self._glob.matches(below, path, ignore_case=True):
                return True
        return False


class ToolPattern:
    """A glob for the name of a tool."""

    def __init__(self, text: str) -> None:
        if not text.strip():
            raise PolicyError(f"tool {text!r} must be a name or a glob, such as 'mcp__db__*'")
        self._is_mcp = text.startswith(MCP_PREFIX)
        self._exact = re.compile(translate(text))
        self._folded = re.compile(translate(_fold(text)))

    def covers(self, action: Action) -> bool:
        return bool(action.tool and self._exact.match(action.tool))

    def catches(self, action: Action) -> bool | None:
        """Whether the action uses this tool.

        None if it might, but the agent does not say clearly.
        """
        if action.tool:
            name = _fold(action.tool)
            if self.covers(action) or self._folded.match(name):
                return True
            # `db_query` may be an MCP tool of a server that only the agent's own settings name.
            may_be_mcp = self._is_mcp and action.kind == "other" and "_" in name
            may_be_mcp &= action.tool != PATCH_TOOL
            return None if may_be_mcp and self._folded.match(f"mcp_{name}") else False
        if action.kind == "other":
            return None
        # An agent's own file and shell tools state their kind, and what they work on.
        is_built_in = bool(action.paths or action.command) or action.kind == "think"
        return False if action.tool is None or (self._is_mcp and is_built_in) else None


def _fold(name: str) -> str:
    """Normalize a name, since agents differ in case and in how they spell `-`, `_` and `.`."""
    return re.sub(r"[-_.]+(?![^\[]*\])", "_", name.lower())


def _wildcard(word: str) -> re.Pattern[str]:
    return re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", word)))
