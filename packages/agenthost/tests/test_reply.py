"""A stream of chunks, told apart into messages."""

import pytest

from agenthost.state.reply import Reply

TOOL = None


@pytest.mark.parametrize(
    ("chunks", "messages"),
    [
        (["A", "B"], ["AB"]),
        (["A", TOOL, "B"], ["A", "B"]),
        ([TOOL, "A", TOOL, TOOL], ["A"]),
        (["A\n", TOOL, "B\n"], ["A", "B\n"]),
        (["A", "\n", "\n", TOOL, "\n", "", "\nB"], ["A", "B"]),
        ([("A", "1"), ("B", "1"), "C", ("D", "2")], ["ABC", "D"]),
        (["A", ("B", "1")], ["AB"]),
        (["A", TOOL, "\n", "  ", "B"], ["A", "  B"]),
        ([], []),
    ],
    ids=str,
)
def test_what_streams_is_the_messages_with_a_blank_line_between_them(chunks, messages):
    reply, streamed = Reply(), ""
    for chunk in chunks:
        if chunk is TOOL:
            reply.break_off()
        else:
            streamed += reply.add(*(chunk if isinstance(chunk, tuple) else (chunk, None)))
    assert (reply.messages, streamed) == (messages, "\n\n".join(messages))
