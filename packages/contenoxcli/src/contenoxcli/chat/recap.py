"""The summary of its last turns that a chat shows when it continues a named session."""

from collections.abc import Sequence
from itertools import takewhile

from agenthost.toolkit import NEW_CONVERSATION
from agentregistry import SavedTurn
from contenoxcli.terminal.text import one_line

RECAP_TURNS = 3
RECAP_REPLY_LINES = 4


def recap(transcript: Sequence[SavedTurn]) -> list[str]:
    """Return the lines to show. Omit turns before a `/new`, which the agent has forgotten."""
    if not transcript:
        return []
    turns = list(takewhile(lambda turn: turn.prompt != NEW_CONVERSATION, reversed(transcript)))
    if not turns:
        return ["This is a new session, as the last one ended with /new."]
    count = f"{len(turns)} turn{'s' * (len(turns) > 1)}"
    lines = [f"Continuing after {count}, last on {turns[0].created_at.astimezone():%F at %R}."]
    for turn in reversed(turns[:RECAP_TURNS]):
        words = turn.prompt.partition("\n\n[file://")[0]  # Linked files are saved after the text.
        lines += ["", f"> {one_line(words)}", *(f"  {line}" for line in _outcome(turn))]
    return lines


def _outcome(turn: SavedTurn) -> list[str]:
    """The end of the reply, which is where an agent sums up or asks something."""
    reply = [line for line in turn.reply.splitlines() if line.strip()]
    lines = ["…"] * (len(reply) > RECAP_REPLY_LINES)
    lines += map(one_line, reply[-RECAP_REPLY_LINES:])
    calls = len(turn.tool_calls)
    facts = [f"{calls} tool call{'s' * (calls > 1)}"] if calls else []
    if turn.stop_reason != "end_turn":
        facts.append(one_line(turn.stop_reason or "failed"))
    return [*lines, f"({', '.join(facts)})"] if facts else lines
