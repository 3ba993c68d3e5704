"""Keeps a client's sessions inside the roots, and a remote client from naming commands to run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agenthost.gateway.raw_json import items, members, refused, spelt, text
from agenthost.local.folders import Folders


class Roots:
    """The folders that sessions must stay inside. With none, sessions may be anywhere."""

    def __init__(self, folders: Sequence[Path], *, remote: bool) -> None:
        self._folders = Folders(*folders) if folders else None
        self._remote = remote
        self.confining = bool(folders)

    def check(self, params: Any) -> None:
        """Refuse params that name a folder outside the roots or, if remote, a command.

        This applies to every method, since an unknown one may take the same members.
        """
        if self._folders is None:
            return
        for folder in _folders_in(params):
            if not self._holds(folder):
                roots = ", ".join(map(str, self._folders.roots))
                raise refused(
                    f"The folder {folder!r:.500} is outside the server's roots ({roots}); "
                    "use an absolute path inside them, or serve with another root"
                )
        if self._remote:
            _refuse_commands(params)

    def hold(self, session: Any) -> bool:
        """Whether all the folders of an entry of `session/list` are inside the roots."""
        return bool(text(session, "cwd")) and all(map(self._holds, _folders_in(session)))

    def _holds(self, folder: Any) -> bool:
        if self._folders is None:
            return True
        return type(folder) is str and Path(folder).is_absolute() and self._folders.contains(folder)


def session_folders(params: Any, base: Path) -> Folders:
    """The folders that a request names. Relative ones start at `base`, the agent's own cwd."""
    named = [text(params, "cwd"), *items(members(params).get("additionalDirectories"))]
    usable = [name for name in named if type(name) is str and "\0" not in name]
    return Folders(*(base / name for name in usable or [os.curdir]))


def _folders_in(params: Any) -> Iterator[Any]:
    yield from spelt("cwd", params).values()
    # Agents still read the extension that came before `additionalDirectories`.
    older = spelt("additionalRoots", members(params).get("_meta"))
    for more in (spelt("additionalDirectories", params) | older).values():
        yield from more if type(more) is list else [more]


def _refuse_commands(params: Any) -> None:
    for servers in spelt("mcpServers", params).values():
        if type(servers) is not list:
            raise refused("Give mcpServers as a list")
        for server in servers:
            if text(server, "type") not in ("http", "sse", "acp") or spelt("command", server):
                raise refused(
                    f"The MCP server {text(server, 'name')!r:.100} would be a command on the "
                    "server's machine; give a URL, or declare it for the agent there"
                )
    # claude-agent-acp starts Claude Code with these: its folders, MCP servers, hooks and more.
    if members(members(members(params).get("_meta")).get("claudeCode")).get("options"):
        raise refused(
            "_meta.claudeCode.options could run commands on the server's machine; "
            "leave it out, and configure the agent there"
        )
