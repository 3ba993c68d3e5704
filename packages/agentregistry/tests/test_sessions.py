import pytest

from agentregistry import ConflictError, NotFoundError


def create(registry, name):
    return registry.sessions.create(
        name, agent="coder", session_id="s1", cwd="/caf\udce9", additional_directories=["/lib"]
    )


def test_a_transcript_keeps_every_word_in_order(registry):
    sessions = registry.sessions
    saved = create(registry, "fix/login")
    assert (saved.cwd, saved.additional_directories) == ("/caf\udce9", ("/lib",))
    sessions.append_turn(saved.name, prompt="a\0\r\n", reply="\ud83d", stop_reason="end_turn")
    sessions.append_turn(saved.name, prompt="b", reply="", stop_reason=None, tool_calls=["Read"])
    turns = sessions.transcript(saved.name)
    assert [(t.prompt, t.reply, t.stop_reason, t.tool_calls) for t in turns] == [
        ("a\0\r\n", "\ud83d", "end_turn", ()),
        ("b", "", None, ("Read",)),
    ]
    assert sessions.get(saved.name).updated_at == turns[-1].created_at


def test_only_the_last_reply_is_amended(registry):
    create(registry, "s")
    for reply in "ab":
        registry.sessions.append_turn("s", prompt="p\0\ud83d", reply=reply, stop_reason=None)
    registry.sessions.amend_reply("s", "b\0é\ud83d")
    turns = [(turn.prompt, turn.reply) for turn in registry.sessions.transcript("s")]
    assert turns == [("p\0\ud83d", "a"), ("p\0\ud83d", "b\0é\ud83d")]


def test_a_name_is_reused_only_after_removal_and_starts_empty(registry):
    create(registry, "s")
    registry.sessions.append_turn("s", prompt="a", reply="b", stop_reason="end_turn")
    with pytest.raises(ConflictError):
        create(registry, "s")
    registry.sessions.remove("s")
    assert registry.sessions.find("s") is None
    with pytest.raises(NotFoundError):
        registry.sessions.append_turn("s", prompt="a", reply="b", stop_reason=None)
    create(registry, "s")
    assert registry.sessions.transcript("s") == []


def test_a_lock_excludes_this_process_too_and_only_for_its_name(registry):
    with registry.sessions.lock("s"), registry.sessions.lock("other"):
        saved = create(registry, "s")
        with pytest.raises(ConflictError, match="in use"), registry.sessions.lock("s"):
            pass
    with registry.sessions.lock("s"):
        assert registry.sessions.list() == [saved]


def test_a_lock_is_freed_when_its_holder_is_killed(registry, spawn):
    create(registry, "s")
    holder = spawn("with Registry.open().sessions.lock('s'): print('held'); input()")
    assert holder.stdout.readline() == "held\n"
    with pytest.raises(ConflictError, match="in use"):
        registry.sessions.remove("s")
    holder.kill()
    holder.wait()
    registry.sessions.remove("s")
    assert registry.sessions.list() == []
