import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from agentregistry import AgentConfig, Registry, StorageError
from agentregistry.toolkit import agent_defaults, job_index

SAMPLE = Path(__file__).parent / "samples/database-v1.sql"

# Kills its process as SQLite begins a statement that starts with argv[1]. With a cache this
# small, changes reach the file before they are committed.
DYING = """
import sqlite3
connect = sqlite3.connect
def dying(*args, **options):
    connection = connect(*args, **options)
    connection.execute("PRAGMA cache_size = 1")
    connection.set_trace_callback(
        lambda statement: statement.startswith(sys.argv[1]) and os.kill(os.getpid(), 9)
    )
    return connection
sqlite3.connect = dying
Registry.open().agents.create("a", AgentConfig(command="new", args=["x" * 500_000]), replace=True)
"""


def run_sql(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def database(state):
    run_sql(state / "contenox.db", SAMPLE.read_text(encoding="utf-8"))
    return state / "contenox.db"


def test_the_first_format_opens(database):
    with Registry.open() as registry:
        agent = registry.resolve("coder")
        [turn] = registry.sessions.transcript("fix")
    assert (agent.config.args, agent.registry_id) == (["-y", "coder@1.2.3"], "coder-acp")
    assert agent.mcp_servers[0].command == "clock"
    assert (turn.prompt, turn.reply, turn.tool_calls) == ("Ça va?", "Oui.", ("Read a.py",))


def test_the_first_format_is_migrated_with_all_its_rows(database):
    def rows():
        with closing(sqlite3.connect(database)) as connection:
            return [line for line in connection.iterdump() if line.startswith("INSERT")]

    before = rows()
    with Registry.open() as registry:
        assert rows() == before
        job_index(registry).add("0a", Path("/project"))
        registry.sessions.append_turn(
            "fix", prompt="", reply="", stop_reason=None, tool_calls=["x"], tool_outcomes=["denied"]
        )
        outcomes = [turn.tool_outcomes for turn in registry.sessions.transcript("fix")]
        assert (outcomes, registry.sessions.get("fix").copy) == ([(), ("denied",)], None)


def test_the_first_format_opens_where_it_cannot_be_written(database, monkeypatch):
    before = database.read_bytes()
    monkeypatch.setattr("os.access", lambda path, mode: False)  # Root can write anything.
    with Registry.open() as registry:
        assert registry.resolve("coder").config.command == "npx"
        with pytest.raises(StorageError, match="cannot write"):
            job_index(registry)
    assert database.read_bytes() == before


def test_the_second_format_opens(state):
    run_sql(state / "contenox.db", SAMPLE.with_name("database-v2.sql").read_text(encoding="utf-8"))
    with Registry.open() as registry:
        assert job_index(registry).latest_in(Path("/project")) == "0123456789ab"
        assert registry.sessions.get("fix").copy == "0123456789ab"
        assert registry.sessions.transcript("fix")[0].tool_outcomes == ("denied",)
        assert agent_defaults(registry).get("coder") == {"--allow": ["edit"], "--copy": []}


def test_state_is_private_and_a_removed_secret_is_gone(registry, state):
    registry.agents.create("a", AgentConfig(command="a", env={"KEY": "hunter2"}))
    registry.agents.remove("a")
    assert stat.S_IMODE(state.stat().st_mode) == 0o700
    assert stat.S_IMODE((state / "contenox.db").stat().st_mode) == 0o600
    assert b"hunter2" not in (state / "contenox.db").read_bytes()


@pytest.mark.slow
def test_sixteen_processes_add_to_a_new_database_at_once(spawn):
    code = (
        "config = AgentConfig(command='a'); print(); input()\n"
        "Registry.open().agents.create(sys.argv[1], config)"
    )
    names = [f"agent-{number:02}" for number in range(16)]
    processes = [spawn(code, name) for name in names]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.wait() for process in processes] == [0] * 16
    with Registry.open() as registry:
        assert [agent.name for agent in registry.agents.list()] == names


@pytest.mark.parametrize("statement", ["CREATE TABLE sessions", "PRAGMA user_version =", "COMMIT"])
def test_a_kill_during_the_first_migration_leaves_a_usable_database(spawn, statement):
    assert spawn(DYING, statement).wait() == -signal.SIGKILL
    with Registry.open() as registry:
        agent = registry.agents.create("b", AgentConfig(command="b"))
        assert (registry.agents.list(), registry.sessions.list()) == ([agent], [])


@pytest.mark.parametrize("statement", ["INSERT INTO agents", "COMMIT"])
def test_a_kill_during_a_write_keeps_the_old_row(registry, spawn, statement):
    old = registry.agents.create("a", AgentConfig(command="old"))
    assert spawn(DYING, statement).wait() == -signal.SIGKILL
    with Registry.open() as reopened:
        assert reopened.agents.list() == [old]


def test_a_later_migration_is_applied_whole_or_not_at_all(database, monkeypatch):
    from agentregistry import database as module

    Registry.open().close()
    first, add = module.MIGRATIONS, "ALTER TABLE agents ADD COLUMN note TEXT"
    before = database.read_bytes()
    monkeypatch.setattr(module, "MIGRATIONS", (*first, (add, "NOT SQL")))
    with pytest.raises(StorageError):
        Registry.open()
    assert database.read_bytes() == before
    monkeypatch.setattr(module, "MIGRATIONS", (*first, (add,)))
    for _ in range(2):
        with Registry.open() as registry:
            assert registry.resolve("coder").config.command == "npx"
    run_sql(database, "SELECT note FROM agents")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer Contenox"),
        (lambda path: run_sql(path, "PRAGMA application_id = 0"), "not a Contenox database"),
        (lambda path: run_sql(path, "DROP TABLE agents"), "damaged"),
        (lambda path: run_sql(path, "ALTER TABLE agents DROP COLUMN kind"), "damaged"),
        (lambda path: run_sql(path, "UPDATE agents SET config_json = '{'"), "damaged"),
        (lambda path: run_sql(path, "UPDATE agents SET name = CAST(x'ff' AS TEXT)"), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 99), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096), "damaged"),
    ],
    ids=["newer", "foreign", "table", "column", "row", "text", "garbage", "cut", "page"],
)
def test_an_unusable_database_is_refused_by_name_and_untouched(database, spoil, complaint):
    Registry.open().close()
    spoil(database)
    before = database.read_bytes()
    with pytest.raises(StorageError, match=complaint) as caught, Registry.open() as registry:
        registry.agents.list()
        registry.agents.create("b", AgentConfig(command="b"))
    assert str(database) in str(caught.value)
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_a_state_folder_that_is_a_file_is_named(state):
    state.touch()
    with pytest.raises(StorageError, match="CONTENOX_HOME"):
        Registry.open()


def test_format_3_opens_with_a_sessions_terms(state):
    state.mkdir(exist_ok=True)
    run_sql(state / "contenox.db", SAMPLE.with_name("database-v3.sql").read_text(encoding="utf-8"))
    with Registry.open(state) as registry:
        assert registry.sessions.get("fix").copy == "0123456789ab"
        assert registry.sessions.terms("fix")["hidden"] == ["/project/keys"]
