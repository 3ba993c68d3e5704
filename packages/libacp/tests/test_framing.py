import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libacp import InvalidMessage
from libacp.wire import framing
from libacp.wire.framing import MAX_NESTING, Framer, parse
from libacp.wire.noise import glued_message, salvage_id

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
MESSAGE = b'{"jsonrpc":"2.0","method":"m"}'
DEEP = b"[" * 100_000 + b"]" * 100_000
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def feed_in_pieces(framer, data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    lines = []
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        if not framer.overflowed:
            lines += framer.feed(data[start:end])
    return lines


@seeded
@given(st.lists(json_values, max_size=4), st.lists(st.integers(0, 999)))
def test_any_split_of_a_stream_gives_the_same_messages(values, cuts):
    data = b"".join(framing.notification_frame("m", [value]) for value in values)
    lines = feed_in_pieces(Framer(len(data)), data, cuts)
    assert [parse(line)["params"][0] for line in lines] == values


@seeded
@given(st.lists(st.integers(0, 12), min_size=1), st.lists(st.integers(0, 999)))
def test_any_split_overflows_at_the_same_line(lengths, cuts):
    lines, framer = [b"x" * length for length in lengths], Framer(10)
    first_too_long = next((i for i, length in enumerate(lengths) if length > 10), None)
    assert feed_in_pieces(framer, b"\n".join(lines) + b"\n", cuts) == lines[:first_too_long]
    assert framer.overflowed == (first_too_long is not None)


def test_one_byte_at_a_time_cuts_no_character():
    framer = Framer(100)
    lines = [line for byte in '"é😀\u2028"\n'.encode() for line in framer.feed(bytes([byte]))]
    assert list(map(parse, lines)) == ["é😀\u2028"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbf", b""),
        (b"", b"\r"),
        (b"\x1b]0;title\x07", b""),
        (b'\x1b]0;a {"title"}\x1b\\', b""),
        (b"\x1b[?25l\x1b[2K\r\x1b[1;32m", b"\x1b[0m\r"),
        (b"\x1b(B\x1bc\x00 ", b"\x00"),
        (b"\xef\xbb\xbf\x1b]0;\xff\x07", b"\x1b]0;done\x07"),
        (b"", b"\x1b]0;${PWD}\x07"),
    ],
)
def test_clutter_around_a_message_is_dropped(before, after):
    assert parse(before + MESSAGE + after) == json.loads(MESSAGE)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"a\ud83d", "a\ufffd"),
        (rb"\uDE00b", "\ufffdb"),
        (rb"\ud83d\ud83d\ude00", "\ufffd😀"),
        (rb"\ude00\ud83d", "\ufffd\ufffd"),
        (rb"\\ud83d \ud83d", "\\ud83d \ufffd"),
        (rb"\\\ud83d\n", "\\\ufffd\n"),
        (b"caf\xe9", "caf\ufffd"),
        (b"\xf0\x9f\x98", "\ufffd"),
    ],
)
def test_a_character_that_cannot_be_is_replaced(written, read):
    assert parse(b'{"text":"%b"}' % written) == {"text": read}


def test_nesting_is_read_up_to_its_limit_and_refused_by_name_past_it():
    assert parse(b"[" * MAX_NESTING + b"]" * MAX_NESTING)
    for line in (b"[" * (MAX_NESTING + 2) + b"]" * (MAX_NESTING + 2), DEEP, b'{"a":' * 100_000):
        with pytest.raises(InvalidMessage, match="limit of 200"):
            parse(line)


@pytest.mark.parametrize(
    "unit",
    [b"\x1b]", b"\x1b]a", b"\x1b[0", b"\x1b ", b" ", b"\\", rb"\ud83d", b'"id":', b"}", b"1"],
)
def test_a_long_run_of_anything_is_refused_without_backtracking(unit):
    # Quadratic work on a million repeats would outlast the suite's guard against hangs.
    line = b"\x1b" + unit * 1_000_000 + b"?}?"
    with pytest.raises(InvalidMessage):
        parse(line)
    assert salvage_id(line) is None
    assert glued_message(line) is None


@pytest.mark.parametrize(
    ("line", "found"),
    [
        (b'{"jsonrpc":"2.0","id":7,"result":%b}' % DEEP, (7, False)),
        (b'{"result":%b,"id":7,"jsonrpc":"2.0"}\r' % DEEP, (7, False)),
        (b'{"id": 7, "result": {"a": undefined}}', (7, False)),
        (b'{"jsonrpc":"2.0","id":7,"result":{"text":"cut', (7, False)),
        (b'{"jsonrpc":"2.0","id":"a","params":%b,"method":"m"}' % DEEP, ("a", True)),
        (b'{"jsonrpc":"2.0","method":"m","params":{"id":7,"a":%b}}' % DEEP, None),
        (b'{"jsonrpc":"2.0","method":"m","params":{"id":7}', None),
        (b'{"id":7,"level":"info",}', None),
    ],
    ids=range(8),
)
def test_only_a_messages_own_id_is_salvaged(line, found):
    assert salvage_id(line) == found


PIECES = [b"\x1b", b"]", b"[", b"{", b"}", b'"', b"\\", b"\x07", b"\xff", b",", b":", b"1", b"-"]
PIECES += [rb"\ud83d", rb"\ude00", b'"id":', b'{"jsonrpc":"2.0",', b'"method":', b"NaN", MESSAGE]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_any_line_is_refused_or_can_be_written_again(line):
    salvage_id(line)
    glued_message(line)
    try:
        value = parse(line)
    except InvalidMessage:
        return
    assert b"\n" not in framing.dump(value)


def test_what_is_written_is_one_line_of_standard_json():
    frame = framing.request_frame(1, "m", {"text": "a\nb\r", "n": float("nan")})
    assert frame == b'{"jsonrpc":"2.0","id":1,"method":"m","params":{"text":"a\\nb\\r","n":null}}\n'


@pytest.mark.parametrize("value", [object(), "\ud83d"], ids=["object", "surrogate"])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(InvalidMessage, match="cannot be written as JSON"):
        framing.dump({"a": value})
