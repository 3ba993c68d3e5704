import os
import shutil
from pathlib import Path

import pytest

from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.store import Memory, SavedTurn, SessionStore, Summary

SAMPLE = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("samples") / "sessions", tmp_path / "sessions")


@pytest.fixture
def store(folder):
    return SessionStore(folder, "fixed")


def test_a_session_of_version_1_opens(store):
    assert [(s.id, s.title, s.cwd) for s in store.summaries()] == [(SAMPLE, "ping", "/project")]
    [turn] = store.turns(SAMPLE)
    assert [update["content"]["text"] for update in turn.updates] == ["ping", "pong"]
    assert store.memory(SAMPLE).worker_sessions == {"worker": "s-1"}


def test_another_chain_can_neither_see_nor_delete_it(store, folder):
    other = SessionStore(folder, "other")
    other.delete(SAMPLE)
    assert other.summaries() == []
    assert store.find(SAMPLE)


def test_an_id_is_never_a_path(store, folder):
    for name in (f"../sessions/{SAMPLE}", str(folder / SAMPLE), "", "\0"):
        store.delete(name)
        assert store.find(name) is None
    assert store.find(SAMPLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [('{"version": 2}', "saved by a later Contenox"), ('{"vers', "damaged"), ("[]", "damaged")],
)
def test_an_unreadable_session_is_named_and_hides_no_other(store, folder, text, expected):
    path = folder / SAMPLE / "session.json"
    path.write_text(text)
    store.save_summary(good := Summary(chain="fixed", cwd="/"))
    with pytest.raises(ChainError, match=f"{path}.*{expected}"):
        store.find(SAMPLE)
    assert store.summaries() == [good]
    assert path.read_text() == text
    store.delete(SAMPLE)
    assert not path.parent.exists()


def test_a_failed_save_leaves_the_old_file(store, folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = {path: path.read_bytes() for path in (folder / SAMPLE).iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ChainError, match="No space left"):
        store.save_memory(SAMPLE, Memory())
    assert {path: path.read_bytes() for path in (folder / SAMPLE).iterdir()} == before


def test_our_keys_are_not_saved(store, folder, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "12345678")
    said = {"texts": ["KEY=12345678\n", "plain"], "count": 12345678}
    store.save_turn(SAMPLE, "turn-9.json", SavedTurn(updates=[said]))
    store.save_memory(SAMPLE, Memory(conversations=said))
    masked = {"texts": ["KEY=***\n", "plain"], "count": 12345678}
    assert list(store.turns(SAMPLE))[-1].updates == [masked]
    assert store.memory(SAMPLE).conversations == masked


def test_only_the_user_can_read_a_session(store, folder):
    store.save_summary(summary := Summary(chain="fixed", cwd="/"))
    assert (folder / summary.id).stat().st_mode & 0o777 == 0o700
    assert (folder / summary.id / "session.json").stat().st_mode & 0o777 == 0o600
