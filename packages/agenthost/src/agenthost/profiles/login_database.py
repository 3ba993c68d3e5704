"""Reads and renews the logins that opencode 2 keeps in its SQLite database."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_LOCK_SECONDS = 5
# A sandbox's database is the agent's, and could define the table as a query that never ends.
_MOST_STEPS = 10_000_000
_UNUSABLE = (sqlite3.Error, ValueError, TypeError, LookupError, RecursionError)


def providers_in(file: Path) -> list[str]:
    """Return the names of the providers for which there is a login."""
    with suppress(*_UNUSABLE), _opened(file, "ro") as database:
        return [str(name) for (name,) in database.execute("SELECT integration_id FROM credential")]
    return []


def copy_renewals(source: Path, target: Path, merge: Callable[[object, object], object]) -> None:
    """Set each login in `target` that expires later in `source` to `merge(later, earlier)`."""
    with suppress(*_UNUSABLE), _opened(source, "ro") as origin, _opened(target, "rw") as database:
        renewed = dict(origin.execute("SELECT id, value FROM credential"))
        for key, text in database.execute("SELECT id, value FROM credential").fetchall():
            with suppress(*_UNUSABLE), database:
                old, new = json.loads(text), json.loads(renewed[key])
                if new["expires"] > old["expires"] and new["access"] and new["refresh"]:
                    database.execute(
                        "UPDATE credential SET value = ? WHERE id = ? AND value = ?",
                        (json.dumps(merge(new, old)), key, text),
                    )


@contextmanager
def _opened(file: Path, mode: str) -> Iterator[sqlite3.Connection]:
    uri = f"{file.as_uri()}?mode={mode}"
    with closing(sqlite3.connect(uri, timeout=_LOCK_SECONDS, uri=True)) as database:
        database.set_progress_handler(lambda: 1, _MOST_STEPS)
        yield database
