import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from libacp.masking import (
    Masker,
    StreamMasker,
    hidden_from_logs,
    mask_command,
    mask_secrets,
    mask_text,
)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("OPENAI_API_KEY=abc next", "OPENAI_API_KEY=*** next"),
        ('{"secretKey": "abc", "a": 1}', '{"secretKey": "***", "a": 1}'),
        ("password='a b, \"c\"' next", "password='***' next"),
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        ("Authorization: token abc", "Authorization: token ***"),
        ("sent bearer abc", "sent bearer ***"),
        ("https://me:p@ss@example.com/a@b", "https://***@example.com/a@b"),
        (
            "https://example.com/?key=abc&token=def&page=2",
            "https://example.com/?key=***&token=***&page=2",
        ),
    ],
)
def test_a_secret_in_text_is_masked(text, masked):
    assert mask_text(text) == masked


@pytest.mark.parametrize(
    "text", ["max_tokens=5", "monkey: 1", "https://example.com/a@b", "no token"]
)
def test_other_text_is_kept(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("unit", ["token", "://", "://a", "token= ", "bearer", "-key", "a"])
def test_a_long_text_is_masked_without_backtracking(unit):
    assert mask_text(unit * 100_000 + "\ntoken=abc").endswith("\ntoken=***")


def test_a_command_keeps_all_but_its_secrets():
    command = ["my agent", "--api-key", "abc", "--password=a b,c", "--model", "token", "x"]
    assert mask_command(command) == "'my agent' --api-key *** '--password=***' --model token x"


def test_a_message_keeps_its_shape():
    def message(secret):
        return {
            "mcpServers": [
                {"env": [{"name": "A", "value": secret}], "args": ["--token", secret]},
                {"headers": [{"name": "B", "value": secret}], "url": f"http://{secret}@host/"},
            ],
            "command": f"API_KEY={secret} make",
            "_meta": {"env": {"C": secret}, "accessToken": secret, "inputTokens": 5},
        }

    original = message("hunter2")
    assert mask_secrets(original) == message("***")
    assert original == message("hunter2")


@pytest.mark.parametrize("size", range(1, 12))
def test_a_secret_is_masked_wherever_a_stream_splits_it(size):
    text, stream = (
        "so sk-abcdefgh, sk-abcd and sk-abcdefgh; s",
        StreamMasker(Masker(["sk-abcdefgh"])),
    )
    pieces = [stream.feed(text[start : start + size]) for start in range(0, len(text), size)]
    masked = "".join(pieces)
    assert stream.end() == ""
    assert re.fullmatch(r"so [sk-]{0,3}\*\*\*, sk-abcd and [sk-]{0,3}\*\*\*; s", masked)


def test_a_long_secret_needs_no_more_memory_than_its_length():
    secret = "".join(map(str, range(3000)))
    tracemalloc.start()
    try:
        stream = StreamMasker(Masker([secret]))
        shown = stream.feed(f"a {secret[:5000]}") + stream.feed(f"{secret[5000:]} b")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert shown == "a *** b"
    assert peak < 100 * len(secret)


def test_threads_hide_their_own_secrets_side_by_side():
    def hide(thread):
        secrets = [f"opaque-{thread}-{number}-value" for number in range(100)]
        for _ in range(50):
            with hidden_from_logs(secrets):
                assert Masker()(secrets[0]) == "***"
        return Masker()(secrets[0]) == secrets[0]

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(hide, range(4)))
    finally:
        sys.setswitchinterval(usual)
