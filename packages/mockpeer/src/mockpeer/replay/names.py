"""What this client calls the things that the recorded one named."""

import re
from typing import Any

_ID_KEYS = ("sessionId", "terminalId")


class Names:
    """Maps the working folder anywhere in a string, and session and terminal ids by their key."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}
        self._any_folder: re.Pattern[str] | None = None
        self._ids: dict[tuple[str, str], str] = {}

    def learn(self, recorded: Any, live: Any) -> None:
        """Take the names from two params or results that stand for each other."""
        if not isinstance(recorded, dict) or not isinstance(live, dict):
            return
        for key in (*_ID_KEYS, "cwd"):
            old, new = recorded.get(key), live.get(key)
            if not isinstance(old, str) or not isinstance(new, str):
                continue
            if key != "cwd":
                self._ids[key, old] = new
            elif old.startswith("/") and old.rstrip("/"):
                self._folders[old.rstrip("/")] = new.rstrip("/") or "/"
                folders = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
                # Neither /old/app nor /app-two is the folder /app, but "in /app." is.
                self._any_folder = re.compile(rf"(?<![\w.-])(?:{folders})(?![\w-]|\.\w)")

    def apply(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.apply(member, name) for name, member in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        if not isinstance(value, str):
            return value
        if key in _ID_KEYS:
            return self._ids.get((key, value), value)
        if self._any_folder is None:
            return value
        return self._any_folder.sub(lambda match: self._folders[match[0]], value)
