"""Unified diffs, in bounded time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from difflib import Match, SequenceMatcher

from contenoxcli.terminal.text import one_line
from libacp import schema as s

# If both sides have more lines than this, we show only their counts.
_COMPARED_LINES = 5000
MATCHING_STEPS = 1_000_000

Widen = Callable[["s.Diff"], "tuple[s.Diff, int]"]
"""Adds context to an edit. Also returns the number of the file's lines above that context."""


class _Matcher(SequenceMatcher[str]):
    """difflib takes cubic time on lines that repeat, so its work is counted.

    Once the steps are used up, it finds nothing more in common. The rest then shows as removed and
    added again, which is a longer diff, but still a true one.
    """

    a: list[str]
    b2j: dict[str, list[int]]
    steps = 0

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if self.steps <= MATCHING_STEPS:
            self.steps += sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
        if self.steps > MATCHING_STEPS:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def as_sent(diff: s.Diff) -> tuple[s.Diff, int]:
    return diff, 0


def diff_lines(
    diffs: Iterable[s.Diff], most: int | None = None, widen: Widen = as_sent
) -> Iterator[str]:
    """Yield one tool call's diffs, each cut to `most` lines. `MATCHING_STEPS` covers them all."""
    matcher = _Matcher()
    for diff in diffs:
        lines = list(_unified(*widen(diff), matcher))
        yield from lines[:most]
        if most is not None and len(lines) > most:
            yield f"… and {len(lines) - most} more lines"


def _unified(diff: s.Diff, skipped: int, matcher: _Matcher) -> Iterator[str]:
    old, new = (diff.old_text or "").splitlines(), diff.new_text.splitlines()
    path = one_line(diff.path, 4096)
    if min(len(old), len(new)) > _COMPARED_LINES:
        yield f"{path}: {len(old)} lines become {len(new)}; too long to compare"
        return
    if old == new:
        return
    yield f"--- {'/dev/null' if diff.old_text is None else path}"
    yield f"+++ {path}"
    matcher.set_seqs(old, new)
    for hunk in matcher.get_grouped_opcodes():
        old_span = _span(skipped + hunk[0][1], skipped + hunk[-1][2])
        new_span = _span(skipped + hunk[0][3], skipped + hunk[-1][4])
        yield f"@@ -{old_span} +{new_span} @@"
        for change, old_start, old_end, new_start, new_end in hunk:
            mark = " " if change == "equal" else "-"
            yield from (mark + line for line in old[old_start:old_end])
            if change != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    """As `diff -u` writes it: an empty span is named by the line before it."""
    length = end - start
    return str(end) if length == 1 else f"{start + 1 if length else start},{length}"
