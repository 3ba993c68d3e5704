-- A dump of a database in format 1. Every later version must open it.
PRAGMA application_id = 1129205592;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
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
INSERT INTO "agents" VALUES('a5d70b3bf6e2bca89dce1e989fc742ae','coder','external',1,'{"transport":"stdio","command":"npx","args":["-y","coder@1.2.3"],"env":{"UPDATES":"0"},"cwd":null,"url":null,"mcp_servers":["time"],"chain":null,"sandbox":false,"sandbox_write":[],"profile":null}','catalog','coder-acp','1.2.3','2026-12-25T12:51:36.551+00:00','2026-12-25T12:51:36.551+00:00');
CREATE TABLE catalog_env (
            agent TEXT PRIMARY KEY REFERENCES agents (name) ON DELETE CASCADE,
            env_json TEXT NOT NULL
        );
INSERT INTO "catalog_env" VALUES('coder','{"UPDATES": "0"}');
CREATE TABLE mcp_servers (
            name TEXT PRIMARY KEY,
            config_json TEXT NOT NULL
        );
INSERT INTO "mcp_servers" VALUES('time','{"name":"time","transport":"stdio","command":"clock","args":[],"env":{},"url":null,"headers":{}}');
CREATE TABLE sessions (
            name TEXT PRIMARY KEY,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL,
            updated_at TEXT NOT NULL
        );
INSERT INTO "sessions" VALUES('fix','{"agent": "coder", "session_id": "s1", "cwd": "/project", "additional_directories": []}','2026-12-25T12:51:36.564+00:00','2026-12-25T12:51:36.584+00:00');
CREATE TABLE turns (
            id INTEGER PRIMARY KEY,
            session TEXT NOT NULL REFERENCES sessions (name) ON DELETE CASCADE,
            details_json TEXT NOT NULL,
            created_at TEXT NOT NULL
        );
INSERT INTO "turns" VALUES(1,'fix','{"prompt": "\u00c7a va?", "reply": "Oui.", "stop_reason": "end_turn", "tool_calls": ["Read a.py"]}','2026-12-25T12:51:36.584+00:00');
CREATE INDEX turns_by_session ON turns (session);
COMMIT;
