import os

from contenoxcli.terminal import stderr


def test_what_is_not_read_queues_in_order_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(stderr, "MAX_BACKLOG_BYTES", 2_500_000)
    unread, pipe = os.pipe()
    backlog, notes = stderr.Backlog(pipe), [bytes([letter]) * 1_000_000 for letter in b"abcde"]

    for note in notes:
        backlog.write(note)

    assert not backlog.wait(0)
    with os.fdopen(unread, "rb") as reader:
        assert reader.read(3_000_000) == b"".join(notes[:3])
        assert reader.readline() == b"warning: stderr was not read; 2 notes dropped\n"
        assert backlog.wait(None)
    os.close(pipe)
