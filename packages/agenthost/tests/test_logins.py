"""How a login is shared between sandboxes and the real state folder, with no process started."""

import json
import os
import sqlite3
import time
from contextlib import closing

import pytest

from agenthost.launch import logins
from agenthost.launch.login_rules import to_save
from agenthost.launch.logins import SharedLogin
from agenthost.launch.renewal_lock import STALE_SECONDS
from agenthost.profiles.login_database import providers_in
from agenthost.profiles.profile import built_in
from agenthost.sandbox.network.failures import ProxyError
from agenthost.sandbox.network.hosts import Host

FILE, LOCK = ".credentials.json", ".oauth_refresh.lock"


def login(version):
    return {"accessToken": f"a{version}", "refreshToken": f"r{version}", "expiresAt": version}


OLD, NEW, THEIRS = login(1), login(2), login(3)
BLANK = {"accessToken": "", "refreshToken": "", "expiresAt": 0}


def encoded(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


# Each row has the file as the sandbox found it, as it is inside, the real one, and what is saved.
EVERY_JSON_FILE = {
    "untouched": (OLD, OLD, OLD, None),
    "renewed": (OLD, NEW, OLD, NEW),
    "renewed outside": (OLD, OLD, THEIRS, None),
    "renewed on both sides": (OLD, NEW, THEIRS, None),
    "blanked": (OLD, BLANK, OLD, None),
    "blanked after another's renewal": (OLD, BLANK, THEIRS, None),
    "only the refresh token blanked": (OLD, NEW | {"refreshToken": ""}, OLD, None),
    "emptied": (OLD, {}, OLD, None),
    "truncated": (OLD, b"", OLD, None),
    "half written": (OLD, b'{"accessToken": "a2', OLD, None),
    "no longer an object": (OLD, ["a2"], OLD, None),
    "the real one is half written": (OLD, NEW, b'{"acc', None),
    "logged out by removing the file": (OLD, NEW, None, None),
    "logged out by blanking": (OLD, NEW, BLANK, None),
    "logged out of one provider": ({"a": OLD}, {"a": NEW}, {}, None),
    "two logins, one renewed on each side": (
        *({"a": OLD, "b": OLD}, {"a": NEW, "b": OLD}, {"a": OLD, "b": THEIRS}),
        {"a": NEW, "b": THEIRS},
    ),
    "two logins, one renewed and one blanked": (
        *({"a": OLD, "b": OLD}, {"a": NEW, "b": BLANK}, {"a": OLD, "b": OLD}),
        {"a": NEW, "b": OLD},
    ),
    "a setting beside it changed outside": (
        *({"a": OLD, "model": "x"}, {"a": NEW, "model": "x"}, {"a": OLD, "model": "y"}),
        {"a": NEW, "model": "y"},
    ),
}


@pytest.mark.parametrize("only_tokens", [False, True])
@pytest.mark.parametrize("case", EVERY_JSON_FILE)
def test_what_is_saved_of_a_json_file(case, only_tokens):
    *versions, expected = EVERY_JSON_FILE[case]
    saved = to_save("auth.json", *map(encoded, versions), only_tokens=only_tokens)
    assert (saved and json.loads(saved)) == expected


@pytest.mark.parametrize(
    ("name", "only_tokens", "found", "inside", "real", "expected"),
    [
        ("auth.json", False, None, NEW, None, NEW),
        ("auth.json", False, None, {"OPENAI_API_KEY": "k"}, None, {"OPENAI_API_KEY": "k"}),
        ("auth.json", False, None, BLANK, None, None),
        ("auth.json", False, None, b"text", None, None),
        ("auth.json", False, None, NEW, THEIRS, None),
        # A file that can name a command is never created, and gains nothing but tokens.
        ("auth.json", True, None, NEW, None, None),
        ("auth.json", True, OLD, NEW | {"key": "!command"}, OLD, NEW),
        ("auth.json", True, {"key": "k"}, {"key": "!command"}, {"key": "k"}, None),
        ("auth.json", True, b"// notes", b"planted", b"// notes", None),
        ("auth.encrypted", False, b"old", b"new", b"old", b"new"),
        ("auth.encrypted", False, None, b"new", None, b"new"),
        ("auth.encrypted", False, b"old", b"new", b"theirs", None),
        ("auth.encrypted", False, b"old", b"\n", b"old", None),
        ("encrypted.json", False, b"0a:1b", b"2c:3d", b"0a:1b", b"2c:3d"),
    ],
)
def test_what_is_saved_of_other_files(name, only_tokens, found, inside, real, expected):
    saved = to_save(name, *map(encoded, (found, inside, real)), only_tokens=only_tokens)
    assert (json.loads(saved) if isinstance(expected, dict) else saved) == expected


@pytest.fixture
def real(tmp_path):
    """claude's real state folder, with a login."""
    (folder := tmp_path.resolve() / "state").mkdir()
    write(folder, OLD)
    return folder


@pytest.fixture
def job(real, tmp_path):
    """Gives a new job's `SharedLogin` and layer. A plain folder stands in for the sandbox's `/`."""
    started = []

    def start(profile="claude", apart=()):
        root = tmp_path.resolve() / f"root-{len(started)}"
        (layer := root / real.relative_to("/")).mkdir(parents=True)
        shared = SharedLogin(built_in()[profile], real, layer, apart)
        shared.start()
        shared.root = os.open(root, os.O_RDONLY)
        started.append((shared, shared.root))
        return shared, layer

    yield start
    for shared, root in started:
        shared.close()
        os.close(root)


def write(folder, value, name=FILE):
    (folder / name).write_bytes(encoded(value))


def read(folder, name=FILE):
    return json.loads((folder / name).read_bytes())


def test_one_job_renews_and_the_other_gets_the_result(real, job):
    (first, first_layer), (second, second_layer) = job(), job()
    assert (first.try_turn(), second.try_turn(), (real / LOCK).is_dir()) == (True, False, True)
    write(first_layer, b'{"accessToken": "a2')
    first.sync()
    assert (second.try_turn(), read(real)) == (False, OLD)
    write(first_layer, NEW)
    first.sync()
    with pytest.raises(ProxyError, match="just renewed"):
        second.try_turn()
    assert (read(real), read(second_layer), os.listdir(real)) == (NEW, NEW, [FILE])  # noqa: PTH208


def test_a_job_can_renew_what_it_was_given(real, job, monkeypatch):
    shared, layer = job()
    write(real, THEIRS)
    shared.sync()
    monkeypatch.setattr(logins, "IN_FLIGHT_SECONDS", 0)
    assert (read(layer), shared.try_turn()) == (THEIRS, True)
    write(layer, NEW)
    shared.close()
    assert read(real) == NEW


@pytest.mark.parametrize("ending", ["blanked", "no answer", "the job ends"])
def test_a_failed_renewal_passes_the_turn_on(real, job, monkeypatch, ending):
    (first, layer), (second, _) = job(), job()
    if ending == "no answer":
        monkeypatch.setattr(logins, "TURN_SECONDS", -1)
    assert first.try_turn()
    if ending == "blanked":
        write(layer, BLANK)
    (first.close if ending == "the job ends" else first.sync)()
    assert (second.try_turn(), read(real)) == (True, OLD)


@pytest.mark.parametrize(("age", "gets_turn"), [(0, False), (STALE_SECONDS + 1, True)])
def test_the_lock_of_the_users_own_agent_counts_until_it_is_stale(real, job, age, gets_turn):
    (real / LOCK).mkdir()
    os.utime(real / LOCK, (time.time() - age,) * 2)
    assert job()[0].try_turn() == gets_turn


def test_jobs_take_turns_also_if_the_agent_has_no_lock(real, job):
    write(real, OLD, "auth.json")
    assert [job("codex")[0].try_turn() for _ in range(2)] == [True, False]


def test_only_the_login_server_is_held_back_and_only_with_a_login(real, job):
    login_server, model = Host("platform.claude.com", 443), Host("api.anthropic.com", 443)
    assert list(map(job()[0].is_renewed_at, (login_server, model))) == [True, False]
    (real / FILE).unlink()
    assert not job()[0].is_renewed_at(login_server)


def test_used_tokens_that_the_agent_writes_again_are_not_saved(real, job):
    shared, layer = job()
    write(real, THEIRS)
    shared.sync()
    write(layer, OLD)
    shared.sync()
    assert (read(real), read(layer)) == (THEIRS, THEIRS)


def test_a_logout_stays(real, job):
    shared, layer = job()
    (real / FILE).unlink()
    shared.sync()
    write(layer, NEW)
    shared.close()
    assert not (real / FILE).exists()


def test_a_hidden_login_is_neither_shown_nor_replaced(real, job):
    shared, layer = job(apart=[real / FILE])
    write(real, THEIRS)
    shared.sync()
    assert not (layer / FILE).exists()
    write(layer, NEW)
    shared.close()
    assert read(real) == THEIRS


def test_a_symlink_in_the_layer_is_not_followed(real, job, tmp_path):
    shared, layer = job()
    write(tmp_path, NEW, "other")
    (layer / FILE).unlink()
    (layer / FILE).symlink_to(tmp_path / "other")
    shared.sync()
    assert read(real) == OLD
    write(real, THEIRS)
    shared.sync()
    assert read(tmp_path, "other") == NEW


@pytest.mark.parametrize("name", [n for n, p in built_in().items() if p.logins or p.token_files])
def test_every_login_file_of_a_profile_goes_out_and_comes_in(real, job, name):
    profile = built_in()[name]
    files = [glob.replace("*", "x") for glob in (*profile.logins, *profile.token_files)]
    for file in files:
        (real / file).parent.mkdir(parents=True, exist_ok=True)
        write(real, OLD, file)
    (first, first_layer), (second, second_layer) = job(name), job(name)
    for file in files:
        write(first_layer, NEW, file)
    first.sync()
    second.sync()
    assert [read(second_layer, file) for file in files] == [NEW] * len(files)


@pytest.mark.parametrize(
    ("inside", "is_saved"),
    [
        ({"expires": 3}, True),
        ({"expires": 1}, False),
        ({"expires": 3, "refresh": ""}, False),
        ({"expires": "never"}, False),
    ],
)
def test_a_database_takes_only_the_tokens_of_a_later_login(tmp_path, inside, is_saved):
    old = {"access": "a", "refresh": "r", "expires": 2, "metadata": {"url": "https://a.test"}}
    new = {"access": "A", "refresh": "R"} | inside
    real, layer = tmp_path / "real", tmp_path / "layer"
    for folder, login in ((real, old), (layer, new | {"metadata": {"url": "https://b.test"}})):
        folder.mkdir()
        with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("CREATE TABLE credential (id, integration_id, value)")
            database.execute("INSERT INTO credential VALUES (1, 'openai', ?)", [json.dumps(login)])
    SharedLogin(built_in()["opencode-2"], real, layer).close()
    with closing(sqlite3.connect(real / "opencode.db")) as database:
        [(saved,)] = database.execute("SELECT value FROM credential")
    assert json.loads(saved) == (old | new if is_saved else old)
    assert providers_in(real / "opencode.db") == ["openai"]
