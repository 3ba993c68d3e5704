"""Adds the surrounding lines to an edit, since agents often send only the snippet that changes."""

from agenthost.toolkit import AgentFiles
from contenoxcli.terminal.diffs import Widen, as_sent
from libacp import schema as s

CONTEXT_LINES = 3


def widen_from(files: AgentFiles | None, *, applied: bool = False) -> Widen:
    def widen(diff: s.Diff) -> tuple[s.Diff, int]:
        text = files.read(diff.path) if files and diff.old_text else None
        return in_context(diff, text or "", applied=applied)

    return widen


def in_context(diff: s.Diff, text: str, *, applied: bool) -> tuple[s.Diff, int]:
    """Return the edit with context from `text`, and the number of lines above that context.

    `text` is the file as it is now, and `applied` says whether it already has the edit. A snippet
    that is not in the file exactly once is shown as it was sent: a wrong guess could make a person
    approve an edit to other lines than those they saw.
    """
    snippet = diff.new_text if applied else diff.old_text
    if not snippet or not diff.old_text:
        return as_sent(diff)
    if "\r" not in snippet:
        text = text.replace("\r\n", "\n")
    start = text.find(snippet)
    if start < 0 or start != text.rfind(snippet):
        return as_sent(diff)
    # A snippet may begin and end in the middle of a line, hence one more piece on each side.
    above = "\n".join(text[:start].rsplit("\n", CONTEXT_LINES + 1)[-CONTEXT_LINES - 1 :])
    rest = text[start + len(snippet) :].split("\n", CONTEXT_LINES + 1)
    below = "\n".join(rest[: CONTEXT_LINES + 1]) + "\n" * (len(rest) > CONTEXT_LINES + 1)
    old, new = (above + middle + below for middle in (diff.old_text, diff.new_text))
    skipped = text.count("\n", 0, start - len(above))
    return s.Diff(path=diff.path, old_text=old, new_text=new), skipped
