"""What a client may name: folders inside the roots and, from afar, no command to run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agenthost.gateway.plain import items, members, refused, text
from agenthost.harness.files import Folders


class Roots:
    """Without folders, sessions may be anywhere."""

    def __init__(self, folders: Sequence[Path], *, remote: bool) -> None:
        self._folders = Folders(*folders) if folders else None
        self._remote = remote
        self.confining = bool(folders)

    def check(self, params: Any) -> None:
        """Any method that names these members is held to them, an unknown one too."""
        if self._folders is None:
            return
        for folder in _folders_in(params):
            if not self._holds(folder):
                roots = ", ".join(map(str, self._folders.roots))
                raise refused(
                    f"The folder {folder!r:.500} is outside the gateway's roots ({roots}); "
                    "use an absolute path inside them, or serve with another --root"
                )
        for servers in _spelt("mcpservers", params) if self._remote else ():
            for server in servers if type(servers) is list else [servers]:
                if text(server, "type") not in ("http", "sse", "acp") or _spelt("command", server):
                    raise refused(
                        f"The MCP server {text(server, 'name')!r:.100} would be a command on the "
                        "gateway's machine; give a URL, or declare it for the agent there"
                    )

    def hold(self, session: Any) -> bool:
        """Whether a listed session is inside."""
        return bool(text(session, "cwd")) and all(map(self._holds, _folders_in(session)))

    def _holds(self, folder: Any) -> bool:
        if self._folders is None:
            return True
        return type(folder) is str and Path(folder).is_absolute() and self._folders.contains(folder)


def session_folders(params: Any, base: Path) -> Folders:
    """The folders that a request names. A relative one is as the agent's process would take it."""
    named = [text(params, "cwd"), *items(members(params).get("additionalDirectories"))]
    usable = [name for name in named if type(name) is str and "\0" not in name]
    return Folders(*(base / name for name in usable or [os.curdir]))


def _folders_in(params: Any) -> Iterator[Any]:
    yield from _spelt("cwd", params)
    for more in _spelt("additionaldirectories", params):
        yield from more if type(more) is list else [more]


def _spelt(name: str, params: Any) -> list[Any]:
    """A member under each spelling that some SDK reads, such as `mcp_servers` or `CWD`."""
    return [
        value
        for key, value in members(params).items()
        if value is not None and key.replace("_", "").casefold() == name
    ]
