"""An edit with the lines around it. Agents often send only the snippet that changes."""

import re

from agenthost.toolkit import AgentFiles
from contenoxcli.terminal.progress import diff_lines
from libacp import schema as s

CONTEXT_LINES = 3
_HUNK_START = re.compile(r"(?<= [-+])\d+")


def edit_lines(
    diff: s.Diff, files: AgentFiles | None, *, applied: bool = False, most: int | None = None
) -> list[str]:
    text = files.read(diff.path) if files and diff.old_text else None
    return in_context(diff, text or "", applied=applied, most=most)


def in_context(diff: s.Diff, text: str, *, applied: bool, most: int | None = None) -> list[str]:
    """A unified diff, with context and line numbers from `text`, which is the file as it is now.

    A snippet that is not in the file exactly once is shown as it was sent. To guess its place
    could make a person approve an edit of other lines than those that they saw.
    """
    snippet = diff.new_text if applied else diff.old_text
    if not snippet or not diff.old_text:
        return diff_lines(diff, most)
    if "\r" not in snippet:
        text = text.replace("\r\n", "\n")
    start = text.find(snippet)
    if start < 0 or start != text.rfind(snippet):
        return diff_lines(diff, most)
    # A snippet may begin and end in the middle of a line, hence one more piece on each side.
    above = "\n".join(text[:start].rsplit("\n", CONTEXT_LINES + 1)[-CONTEXT_LINES - 1 :])
    rest = text[start + len(snippet) :].split("\n", CONTEXT_LINES + 1)
    below = "\n".join(rest[: CONTEXT_LINES + 1]) + "\n" * (len(rest) > CONTEXT_LINES + 1)
    old, new = (above + middle + below for middle in (diff.old_text, diff.new_text))
    lines = diff_lines(s.Diff(path=diff.path, old_text=old, new_text=new), most)
    skipped = text.count("\n", 0, start - len(above))
    return [
        _HUNK_START.sub(lambda n: str(int(n[0]) + skipped), line) if line[:2] == "@@" else line
        for line in lines
    ]
