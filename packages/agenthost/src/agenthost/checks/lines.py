"""Rewrites a check's line, so that bash reports two things that it would keep from us.

The first is a failure in a pipe. `tests | tail` exits as `tail` does, which hides it. With `set -o
pipefail`, a line such as `app bad | grep -q error` would break. So only the pipes that end in a
mere filter are changed.

The second is how far the line got. When `lint && tests` fails, we need to know whether the tests
were reached. So the line's commands write words to a file, the trail, as they begin or fail.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agenthost.checks.shell_syntax import Chain, Pipeline, Syntax, parse
from agenthost.checks.shell_tokens import Token

_FILTERS = ("tail", "head", "tee", "cat")
# In `[ -d .venv ] && . .venv/bin/activate; pytest`, the first command asks and does not fail.
_QUESTIONS = ("[", "[[", "test", "command", "type", "which")
_ASSIGNMENT = re.compile(r"\w+=")
# A command of ours would overwrite `$_`, as in `mkdir out; cd $_`.
_LAST_ARGUMENT = re.compile(r"\$\{?_\b")
# It gets the status of each stage, and returns the last failure. 141 is death by SIGPIPE.
_PIPE = "_contenox_pipe() { local s r=0; for s; do case $s in 0|141) ;; *) r=$s; esac; done; "
_PIPE += "return $r; }; "
# It adds a word to the trail, and leaves `$?` as it was.
_NOTE = '_contenox_note() { local r=$?; echo "$1" 2>/dev/null >>%s || :; return $r; }; '
# Python does not die of SIGPIPE, but fails. So once `pytest | head` has shown its lines, this
# reads the rest, if a folder shows that a runner is at work. Any other writer may be endless.
_DRAIN = '_contenox_drain() { local r=$?; set -- %s/*; [ ! -e "$1" ] || cat >/dev/null; '
_DRAIN += "return $r; }; "

Insert = tuple[int, str]
"""A position in a line, and the text to put there. Those at one position keep their order."""


@dataclass(frozen=True)
class Script:
    """What bash is to run in place of a line."""

    text: str
    failed: Mapping[str, str] = field(default_factory=dict)
    """Commands in front of an `&&`, by the word that each adds to the trail if it fails."""
    begun: Mapping[str, str] = field(default_factory=dict)
    """Commands in front of a `;` or a newline, by the word that each adds as it begins."""

    def stopped_at(self, trail: str, exit_code: int) -> str | None:
        """The command that kept later ones from running, going by the content of the trail."""
        words = trail.split()
        if exit_code and words and words[-1] in self.begun:  # As by `set -e`, or `|| exit`.
            return self.begun[words[-1]]
        return next((self.failed[word] for word in reversed(words) if word in self.failed), None)


def script_for(line: str, trail: Path, at_work: Path, typed: str | None = None) -> Script:
    """Return the script for a line, which writes its trail to the file `trail`.

    The folder `at_work` has a file in it while a test runner runs. `typed` is the line as the user
    gave it, before paths in it were replaced. Messages quote its commands from there.
    """
    syntax = parse(line)
    texts = _commands_as_typed(syntax, line, typed or line)
    # Whoever reads PIPESTATUS has seen to the pipes, and any command of ours would overwrite it.
    may_add = "PIPESTATUS" not in line
    inserts: list[Insert] = []
    failed, begun = {}, {}
    if may_add and len(syntax.top) > 1 and not _LAST_ARGUMENT.search(line):
        for index, chain in enumerate(syntax.top):
            inserts.append((chain.pipelines[0].start, f"_contenox_note b{index} && :; "))
            if chain is not syntax.top[-1]:
                begun[f"b{index}"] = texts[id(_deciding(chain))]
    for chain in syntax.chains:
        for pipeline in chain.pipelines:
            inserts += _around_a_filter(pipeline) if may_add else []
            is_question = chain is not syntax.top[-1] and _program(pipeline.stages[0]) in _QUESTIONS
            if pipeline.operator == "&&" and not (chain.is_aside or is_question):
                failed[word := f"f{pipeline.start}"] = texts[id(pipeline)]
                inserts += _in_braces(pipeline.start, pipeline.end, f" || _contenox_note {word}")
    if not inserts:
        return Script(line)
    # The functions share the first line, so that bash's messages give the user's line numbers.
    functions = _PIPE + _NOTE % shlex.quote(str(trail)) + _DRAIN % shlex.quote(str(at_work))
    return Script(functions + _with(line, inserts), failed, begun)


def _commands_as_typed(syntax: Syntax, line: str, typed: str) -> dict[int, str]:
    """The text of each pipeline, by its `id`. It is from `typed`, if that has the same shape."""
    shown = parse(typed)
    if [len(c.pipelines) for c in shown.chains] != [len(c.pipelines) for c in syntax.chains]:
        shown, typed = syntax, line
    return {
        id(ours): typed[theirs.start : theirs.end]
        for chain, twin in zip(syntax.chains, shown.chains, strict=True)
        for ours, theirs in zip(chain.pipelines, twin.pipelines, strict=True)
    }


def _around_a_filter(pipeline: Pipeline) -> list[Insert]:
    """Make a pipeline that ends in a filter, such as `tail`, fail if an earlier stage does."""
    if len(pipeline.stages) < 2 or (last := _program(pipeline.stages[-1])) not in _FILTERS:
        return []
    drain = _in_braces(pipeline.last_stage, pipeline.end, "; _contenox_drain")
    status = _in_braces(pipeline.first_stage, pipeline.end, '; _contenox_pipe "${PIPESTATUS[@]}"')
    return drain + status if last == "head" else status


def _in_braces(start: int, end: int, code: str) -> list[Insert]:
    """Turn a part of the line into a group, with `code` after it."""
    return [(start, "{ "), (end, f"{code}; }}")]


def with_first_on_path(line: str, variable: str, folder: Path) -> str:
    """Put `folder` in front wherever the line sets a search path, as in `PYTHONPATH=src x`."""
    inserts = []
    for word in _assignments(line):
        name, _, value = word.text.partition("=")
        if name == variable:
            text = shlex.quote(str(folder)) + ":" * (value not in ("", "''", '""'))
            inserts.append((word.start + len(name) + 1, text))
    return _with(line, inserts)


def _assignments(line: str) -> Iterator[Token]:
    pipelines = (pipeline for chain in parse(line).chains for pipeline in chain.pipelines)
    for words in (stage for pipeline in pipelines for stage in pipeline.stages):
        may_assign = True
        for word in words:
            if may_assign and _ASSIGNMENT.match(word.text):
                yield word
            elif not word.text.startswith("-"):
                may_assign = word.text in ("env", "/usr/bin/env", "export")


def _program(words: Sequence[Token]) -> str:
    texts = (word.text for word in words if not _ASSIGNMENT.match(word.text))
    return next(texts, "").strip("\\'\"").rpartition("/")[2]


def _deciding(chain: Chain) -> Pipeline:
    """The pipeline whose failure ends the shell: `lint` in `cd a && lint || exit 1`."""
    return next(pipeline for pipeline in chain.pipelines if pipeline.operator != "&&")


def _with(line: str, inserts: Sequence[Insert]) -> str:
    pieces, done = [], 0
    for at, text in sorted(inserts, key=lambda insert: insert[0]):
        pieces += [line[done:at], text]
        done = at
    return "".join([*pieces, line[done:]])
