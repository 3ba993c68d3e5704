"""Parses commands for rules, in two opposite ways.

To allow a command, we must know exactly what it runs. So `plain_argv` accepts only literal words
and globs, and gives up at a variable, an operator or a redirect.

To restrict a command, we must find it wherever it is. So `survey` accepts any line, and collects
every command in it, including those in substitutions and behind `sudo` or `sh -c`. It also reports
whether it may have missed some.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from agenthost.policy.actions import Command

MAX_COMMAND_LENGTH = 128 * 1024
MAX_NESTING = 8
MAX_COMPARED_WORDS = 1_000_000

# These change how output looks, never which code runs. PAGER and EDITOR name programs.
HARMLESS_VARIABLES = frozenset(
    {"CI", "CLICOLOR", "CLICOLOR_FORCE", "COLORTERM", "COLUMNS", "FORCE_COLOR", "LANG", "LC_ALL"}
    | {"LINES", "NO_COLOR", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "TERM", "TZ"}
)

_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh"})
# A shell from anywhere else could be the agent's own program under that name.
_SYSTEM_FOLDERS = ("", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/")
SYSTEM_SHELLS = frozenset(folder + shell for folder in _SYSTEM_FOLDERS for shell in _SHELLS)
_SCRIPT_FLAGS = (("-c",), ("-lc",), ("-cl",), ("-l", "-c"), ("--login", "-c"))
# Programs whose arguments name another program.
_LAUNCHERS = _SHELLS | (
    {"builtin", "busybox", "chroot", "command", "doas", "env", "eval", "exec", "find", "fish"}
    | {"flock", "function", "ionice", "nice", "nohup", "npx", "parallel", "setsid", "stdbuf"}
    | {"strace", "su", "sudo", "time", "timeout", "trap", "uv", "uvx", "watch", "xargs"}
)
_INTERPRETERS = r"python[\d.]*|node|deno|bun|perl|ruby|php|git"
_KEYWORDS = frozenset({"!", "{", "if", "then", "elif", "else", "while", "until", "do", "coproc"})

# A piece of a word that the shell does not expand: a safe character, or quoted or escaped text.
_LITERAL = r"""[\w@%+=:,./-]|(?<=\w)[~^]|'[^']*+'|"(?:[^"$`\\]|\\[^\n])*+"|\\[^\n]"""
WORD = rf"(?:{_LITERAL}|[*?~\[\]])++"
_LITERAL_LINE = re.compile(rf"(?:{_LITERAL}|[ \t])*+")
_GLOBBING_LINE = re.compile(rf"(?:{_LITERAL}|[ \t*?~\[\]])*+")
_HARMLESS_PREFIX = rf"(?:(?:{'|'.join(HARMLESS_VARIABLES)})=[\w.:/+-]*+[ \t]++)*+"
_ASSIGNMENT = re.compile(r"\w+\+?=")
_QUOTED = r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)"""
_QUOTING = re.compile(_QUOTED, re.DOTALL)
# The start of `cat <<'EOF'`, with which agents often write a file or a commit message. The quotes
# stop the shell from expanding the text, so it holds no commands.
_LITERAL_TEXT = re.compile(
    r"""cat(?: >>? ?[\w./-]+)? << ?(?P<quote>['"])(?P<end>\w+)(?P=quote)(?: >>? ?[\w./-]+)?(?=\n)"""
)
_TOKEN = re.compile(
    r"(?P<comment>#[^\n]*+)"
    r"|(?P<redirect>\d*+[<>]++[&|]?|&>++)"
    r"|(?P<separator>[;&|()`\n])"
    rf"""|(?P<word>(?:[^ \t\n;&|()`<>'"\\]|{_QUOTED})++)"""
    r"|(?P<stray>[^ \t])",
    re.DOTALL,
)


def split_words(line: str, *, globs: bool = False) -> tuple[str, ...] | None:
    """The words of a line, or None if a shell would do more with it than split and unquote.

    With `globs`, wildcards and `~` are accepted too, and are left unexpanded.
    """
    line = line.strip(" \t\n")
    if not (_GLOBBING_LINE if globs else _LITERAL_LINE).fullmatch(line) or _ASSIGNMENT.match(line):
        return None
    return tuple(_unquote(token[0]) for token in _TOKEN.finditer(line))


def plain_argv(command: Command) -> tuple[str, ...] | None:
    """The one program that a command runs, with its arguments; None if it may do anything else."""
    if _length(command) > MAX_COMMAND_LENGTH:
        return None
    bare = _unwrap(command)
    if not isinstance(bare, str):
        return bare
    settings = re.match(_HARMLESS_PREFIX, bare)
    return split_words(bare[settings.end() if settings else 0 :], globs=True)


def join_words(words: tuple[str, ...]) -> str:
    """The reverse of `split_words`.

    It also quotes a first word that looks like an assignment, and any word with a comma, which
    `mistakes` would take for a list.
    """
    quoted = [f"'{w}'" if "," in w and shlex.quote(w) == w else shlex.quote(w) for w in words]
    if quoted and _ASSIGNMENT.match(quoted[0]):
        quoted[0] = f"'{quoted[0]}'"
    return " ".join(quoted)


def as_line(command: Command) -> str:
    """The shell line that does what a command does, without `sh -c`. Empty if it is too long."""
    bare = _unwrap(command) if _length(command) <= MAX_COMMAND_LENGTH else ""
    return bare if isinstance(bare, str) else join_words(bare)


def same_command(a: Command, b: Command) -> bool:
    """Whether two commands, each a shell line or an argv, differ only in quoting and `sh -c`."""
    return _unwrap(a) == _unwrap(b)


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


def runs_anything(argv: tuple[str, ...]) -> bool:
    """Whether further arguments could make it run any program, as with `sh` or `timeout 5 env`."""
    first, last = program_name(argv[0]), program_name(argv[-1])
    is_open = last in _LAUNCHERS or bool(re.fullmatch(_INTERPRETERS, last))
    return is_open and (len(argv) == 1 or first in _LAUNCHERS)


@dataclass
class Survey:
    """The simple commands found in a shell line. `complete` is false if it may run others too."""

    commands: set[tuple[str, ...]] = field(default_factory=set)
    complete: bool = True
    _compared: int = 0

    @cached_property
    def _size(self) -> int:
        return sum(map(len, self.commands))

    def arguments_of(self, program: re.Pattern[str]) -> list[tuple[str, ...]]:
        """The arguments of each call of a program, whether direct or through one such as `sudo`.

        The total work is limited. Past the limit, this finds nothing and marks the survey as
        incomplete.
        """
        runs = []
        self._compared += self._size
        if self._compared > MAX_COMPARED_WORDS:
            self.complete = False
            return []
        for words in self.commands:
            candidates = words if program_name(words[0]) in _LAUNCHERS else words[:1]
            for index, word in enumerate(candidates):
                if program.fullmatch(program_name(word)):
                    runs.append(words[index + 1 :])
                    break
        return runs


def survey(command: Command | None) -> Survey:
    """Find what a command might run. A best effort: a script or an interpreter can run anything."""
    found = Survey()
    if not command or _length(command) > MAX_COMMAND_LENGTH:
        found.complete = False
    elif isinstance(command, str):
        _survey_line(command, found, 0)
    else:
        _survey_words(command, found, 0)
    return found


def _survey_line(line: str, found: Survey, depth: int) -> None:
    """Split a line into simple commands at its operators, and add each to `found`."""
    if depth > MAX_NESTING:
        found.complete = False
        return
    words: list[str] = []
    targets: list[str] = []
    previous = None
    for token in _tokens(line):
        if token.lastgroup == "word":
            _survey_substitutions(token[0], found, depth)
            word = _unquote(token[0])
            is_preamble = not words and (word in _KEYWORDS or _ASSIGNMENT.match(token[0]))
            if previous == "redirect":
                targets.append(word)
            elif not is_preamble:
                words.append(word)
        elif token.lastgroup == "separator":
            if token[0] == "`" and not words and previous != "word":
                found.complete = False  # The program is the output of another.
            _survey_words(tuple(words), found, depth, targets)
            words, targets = [], []
        elif token.lastgroup == "stray":
            found.complete = False
        previous = token.lastgroup
    _survey_words(tuple(words), found, depth, targets)


def _tokens(line: str) -> Iterator[re.Match[str]]:
    """The tokens of a line, less the text of each here-document that only `cat` gets."""
    position, starts_command, may_skip = 0, True, True
    while token := _TOKEN.search(line, position):
        position = token.end()
        if may_skip and starts_command and (head := _LITERAL_TEXT.match(line, token.start())):
            end = re.compile(rf"\n{head['end']}(?=[\n)`]|\Z)").search(line, head.end())
            may_skip = end is not None
            if end:
                yield from _TOKEN.finditer(line, token.start(), head.end() + 1)
                position = end.end()
                continue
        starts_command = token.lastgroup == "separator"
        yield token


def _survey_substitutions(word: str, found: Survey, depth: int) -> None:
    """Survey any `$(…)` or backticks inside a word's double quotes, where they still run."""
    for quoted in _QUOTING.finditer(word):
        if start := re.search(r"\$\(|`", quoted["double"] or ""):
            _survey_line(quoted["double"][start.end() :], found, depth + 1)


def _survey_words(
    words: tuple[str, ...], found: Survey, depth: int, targets: Sequence[str] = ()
) -> None:
    """Add one simple command to `found`, along with any script that it passes to a launcher.

    The `targets` of its redirects count as arguments, since `cat < .env` reads the same file as
    `cat .env`.
    """
    if not words:
        return
    found.commands.add((*words, *targets))
    program = program_name(words[0])
    reads_script_from_stdin = program in _SHELLS and all(word[:1] == "-" for word in words[1:])
    is_computed = program not in ("[", "[[") and re.search(r"[$*?\[{]", words[0])
    if reads_script_from_stdin or is_computed:
        found.complete = False
    if program in _LAUNCHERS:
        for word in words[1:]:
            if re.search(r"[\s;&|()`<>$'\"\\]", word):
                _survey_line(word, found, depth + 1)


def _unwrap(command: Command) -> Command:
    """Remove wrappers such as `bash -lc '…'`. Returns an argv, or a line if it needs a shell."""
    for _ in range(MAX_NESTING):
        words = split_words(command) if isinstance(command, str) else command
        if words is None:
            break
        if not words or words[0] not in SYSTEM_SHELLS or words[1:-1] not in _SCRIPT_FLAGS:
            return words
        command = words[-1]
    return command.strip(" \t\n") if isinstance(command, str) else command


def _unquote(word: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        if quoted["double"] is not None:
            return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", quoted["double"])
        return quoted["single"] or (quoted["escaped"] or "").strip("\n")

    return _QUOTING.sub(content, word)


def _length(command: Command) -> int:
    return len(command) if isinstance(command, str) else sum(len(word) + 1 for word in command)
