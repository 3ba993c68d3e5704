"""The patterns in a rule.

Each can be matched narrowly, with `covers`, to allow; or widely, with `catches`, to restrict.
"""

import os
import re
from fnmatch import translate
from pathlib import Path

from agenthost.errors import PolicyError
from agenthost.policy.shell import Survey, program_name, split_words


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
        """Other words may stand between ours, as in `git -C app push`."""
        for arguments in survey.arguments_of(self._program):
            rest = iter(arguments)
            if all(any(map(pattern.fullmatch, rest)) for pattern in self._words[1:]):
                return True
        return False


class PathPattern:
    """A gitignore glob, split into a literal folder and what must match below it."""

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
        self._base = Path(*parts[:literal])
        glob = "/".join(parts[literal:])
        if glob and text.endswith("/"):
            glob += "/"
        self._exact = _compile_glob(glob, text)
        self._caseless = re.compile(self._exact.pattern, re.IGNORECASE)

    def covers(self, path: Path, cwd: Path) -> bool:
        return any(
            path.is_relative_to(base) and _matches(self._exact, path, base)
            for base in self._bases(cwd)
        )

    def catches(self, path: Path, cwd: Path, *, with_contents: bool) -> bool:
        """Ignores case, as some file systems do. `with_contents` is for removing a folder."""
        bases = self._bases(cwd)
        if self._floats and not any(map(path.is_relative_to, bases)):
            # A name such as `.env` is as secret in an added folder as in the working one.
            bases = {Path(os.path.commonpath([path, base])) for base in bases}
        bases |= {Path(os.path.realpath(base)) for base in bases}
        folded = Path(str(path).lower())
        for base in bases:
            folded_base = Path(str(base).lower())
            if with_contents and folded_base.is_relative_to(folded):
                return True
            if folded.is_relative_to(folded_base) and _matches(self._caseless, path, base):
                return True
        return False

    def _bases(self, cwd: Path) -> set[Path]:
        real_cwd = Path(os.path.realpath(cwd))
        return {Path(os.path.normpath(root / self._base)) for root in (cwd, real_cwd)}


def _matches(glob: re.Pattern[str], path: Path, base: Path) -> bool:
    # To a regular expression a newline is special; to a file name it is not.
    below = "/".join(path.parts[len(base.parts) :]).replace("\n", "\0")
    return bool(glob.search(below) or (os.path.isdir(path) and glob.search(below + "/")))  # noqa: PTH112


def _compile_glob(glob: str, text: str) -> re.Pattern[str]:
    if glob in ("", "**"):
        return re.compile("")
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        # As in git, what is inside a matching folder matches too.
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex("/" + glob)
        if regex is None:
            raise ValueError("it can match nothing")
        return re.compile(str(regex))
    except (ValueError, re.error) as error:
        raise PolicyError(f"path {text!r} is not a valid glob; check its [ ] and \\") from error


def _wildcard(word: str) -> re.Pattern[str]:
    return re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", word)))
