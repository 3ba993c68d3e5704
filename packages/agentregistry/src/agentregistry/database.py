"""The SQLite file: opening, migrating, transactions, and its errors in our words."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from agentregistry.errors import StorageError
from agentregistry.folders import writing_in
from agentregistry.migrations import MIGRATIONS
from agentregistry.names import is_name
from agentregistry.patience import ATTEMPT_SECONDS, may_wait_on

FILE_NAME = "contenox.db"
BUSY_SECONDS = 30
_APPLICATION_ID = int.from_bytes(b"CNOX")

T = TypeVar("T")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


class Database:
    """One connection. The journal is SQLite's default, under which reading changes no file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._verified = False
        self.is_outdated = False
        # SQLite would create the file readable by all.
        with writing_in(folder), suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        with self._translating():
            self._connection = sqlite3.connect(
                self.path, timeout=ATTEMPT_SECONDS, isolation_level=None
            )
        self._connection.row_factory = sqlite3.Row
        try:
            self.execute("PRAGMA foreign_keys = ON")
            # A removed declaration's secrets should not linger in free pages.
            self.execute("PRAGMA secure_delete = ON")
            self._migrate()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str, *values: object) -> list[sqlite3.Row]:
        began = time.monotonic()
        with self._translating():
            while True:
                try:
                    return self._connection.execute(statement, values).fetchall()
                except sqlite3.OperationalError as error:
                    busy = _code(error) == sqlite3.SQLITE_BUSY
                    if not (busy and may_wait_on(began, BUSY_SECONDS)):
                        raise

    def select(self, read: Callable[[sqlite3.Row], T], query: str, *values: object) -> list[T]:
        try:
            return [read(row) for row in self.execute(query, *values)]
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise self._damaged("a row cannot be read") from error

    def named(self, read: Callable[[sqlite3.Row], T], table: str, name: str) -> T | None:
        query = f"SELECT * FROM {table} WHERE name = ?"
        found = self.select(read, query, name) if is_name(name) else []
        return found[0] if found else None

    def names(self, table: str) -> list[str]:
        return [row["name"] for row in self.execute(f"SELECT name FROM {table} ORDER BY name")]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock from the start, so that what is read inside stays true."""
        self.execute("BEGIN IMMEDIATE")
        try:
            self._verify()
            yield
            self.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def _verify(self) -> None:
        """Look for damage before the first write, which could make it worse."""
        if not self._verified:
            if self.execute("PRAGMA quick_check(1)")[0][0] != "ok":
                raise self._damaged("its integrity check failed")
            self._verified = True

    def _migrate(self) -> None:
        if (version := self._version()) == len(MIGRATIONS):
            return
        # A read-only state folder, as in a container's image, still serves its declarations.
        if version and not all(os.access(p, os.W_OK) for p in (self.path, self.path.parent)):
            self.is_outdated = version < 2  # That version added the last of the tables.
            return
        with self.transaction():
            # Another process may have migrated while this one waited for the lock.
            for step in MIGRATIONS[self._version() :]:
                for statement in step:
                    self.execute(statement)
            self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        version, owner, tables = self.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        )[0]
        if version > len(MIGRATIONS):
            raise StorageError(
                f"{self.path} is from a newer Contenox (format {version}; this one reads up to "
                f"{len(MIGRATIONS)}) and was left untouched. Upgrade Contenox, or set "
                "CONTENOX_HOME to another folder."
            )
        if (version or tables) and (owner != _APPLICATION_ID or version < 1):
            raise self._damaged("it is not a Contenox database")
        return int(version)

    def _damaged(self, cause: str) -> StorageError:
        return StorageError(
            f"{self.path} is damaged ({cause}) and was left untouched. "
            "Restore it from a backup, or move it away to start afresh."
        )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise  # The caller's mistake, such as using a closed registry.
        except UnicodeDecodeError as error:
            raise self._damaged("its schema cannot be read") from error
        except sqlite3.Error as error:
            code = _code(error)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                # Without a code it is a decoding error, which quotes the stored value.
                cause = str(error) if hasattr(error, "sqlite_errorcode") else "unreadable text"
                raise self._damaged(cause) from None
            advice = "Check its permissions and the free space on its disk."
            if code == sqlite3.SQLITE_BUSY:
                advice = "Another process is holding it; try again when that ends."
            raise StorageError(f"cannot use {self.path}: {error}. {advice}") from error
