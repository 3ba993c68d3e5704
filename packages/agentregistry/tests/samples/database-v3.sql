-- A dump of a database in format 3. Every later version must open it.
PRAGMA application_id = 1129205592;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE agent_defaults (
            agent_id TEXT PRIMARY KEY,
            options_json TEXT NOT NULL
        );
INSERT INTO "agent_defaults" VALUES('7a19b15c2f1c1098b099568d6c3e1005','{"--allow": ["edit"], "--copy": []}');
CREATE TABLE agents (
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
        );
INSERT INTO "agents" VALUES('7a19b15c2f1c1098b099568d6c3e1005','coder','external',1,'{"transport":"stdio","command":"mockpeer","args":[],"env":{"ACP_MOCK_SCRIPT":"script.json"},"cwd":null,"url":null,"mcp_servers":[],"chain":null,"sandbox":false,"sandbox_write":[],"profile":null}','manual',NULL,NULL,'2026-12-26T10:45:32.543+00:00','2026-12-26T10:45:32.543+00:00');
CREATE TABLE catalog_env (
            agent TEXT PRIMARY KEY REFERENCES agents (name) ON DELETE CASCADE,
            env_json TEXT NOT NULL
        );
CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            folder BLOB NOT NULL,
            bytes INTEGER
        );
INSERT INTO "jobs" VALUES(1,'0123456789ab',X'2F70726F6A656374',24576);
CREATE TABLE mcp_servers (
            name TEXT PRIMARY KEY,
            config_json TEXT NOT NULL
        );
CREATE TABLE sessions (
            name TEXT PRIMARY KEY,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL,
            updated_at TEXT NOT NULL
        );
INSERT INTO "sessions" VALUES('fix','{"agent": "coder", "session_id": "session-1", "cwd": "/project", "additional_directories": [], "copy": "0123456789ab", "terms": {"kind": "copy", "root": "/project", "head": null, "hidden": ["/project/keys"], "version": 1}}','2026-12-26T10:45:33.618+00:00','2026-12-26T10:45:33.682+00:00');
CREATE TABLE turns (
            id INTEGER PRIMARY KEY,
            session TEXT NOT NULL REFERENCES sessions (name) ON DELETE CASCADE,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL
        );
INSERT INTO "turns" VALUES(1,'fix','{"prompt": "Fix it", "reply": "Fixed.", "stop_reason": "end_turn", "tool_calls": ["Run make"], "tool_outcomes": ["denied"]}','2026-12-26T10:45:33.682+00:00');
CREATE INDEX turns_by_session ON turns (session);
CREATE INDEX jobs_by_folder ON jobs (folder);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;
