"""The database's schema, as numbered steps. Append a step to change it; never edit one."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE agents (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            kind TEXT NOT NULL,
            enabled INTEGER NOT NULL,
            config_json TEXT NOT NULL,
            source TEXT NOT NULL,
            registry_id TEXT,
            registry_version TEXT,
            created_at TEXT NOT NULL,
            updated_at TEXT NOT NULL
        )""",
        # What the catalog put in an agent's env, so that an upgrade can tell it from the user's.
        """CREATE TABLE catalog_env (
            agent TEXT PRIMARY KEY REFERENCES agents (name) ON DELETE CASCADE,
            env_json TEXT NOT NULL
        )""",
        """CREATE TABLE mcp_servers (
            name TEXT PRIMARY KEY,
            config_json TEXT NOT NULL
        )""",
        """CREATE TABLE sessions (
            name TEXT PRIMARY KEY,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL,
            updated_at TEXT NOT NULL
        )""",
        """CREATE TABLE turns (
            id INTEGER PRIMARY KEY,
            session TEXT NOT NULL REFERENCES sessions (name) ON DELETE CASCADE,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL
        )""",
        "CREATE INDEX turns_by_session ON turns (session)",
    ),
    # From here on, a session's details may name its copy, and a turn's the outcomes of its calls.
    (
        """CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            folder BLOB NOT NULL,
            bytes INTEGER
        )""",
        "CREATE INDEX jobs_by_folder ON jobs (folder)",
        # No foreign key: replacing an agent deletes its row, and its defaults must outlast that.
        """CREATE TABLE agent_defaults (
            agent_id TEXT PRIMARY KEY,
            options_json TEXT NOT NULL
        )""",
    ),
    # From here on, a session's details may hold the terms of its workplace. No table changes, but
    # an earlier Contenox must take the database for a newer one, and not for a damaged one.
    (),
)
