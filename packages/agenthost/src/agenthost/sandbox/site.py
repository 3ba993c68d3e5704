"""`Site`: the folders, the variables and any sandbox with which a process is to run."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.errors import BadRequest, SandboxError
from agenthost.local.folders import PathLike, real_path
from agenthost.local.variables import CACHES, INHERITED, expand
from agenthost.sandbox.git_controls import git_folders
from agenthost.sandbox.view import View
from agentregistry import state_folder

if TYPE_CHECKING:
    from agenthost.sandbox.network.hosts import Host

PLACEHOLDER = "sk-placeholder-"
"""How the text begins that a sandbox gets in place of a secret."""
# git sets these for its hooks. If we run from one, they would make git in any other folder, such as
# a copy or a test's own repository, write to the user's index and objects.
_REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_NAMESPACE", "GIT_PREFIX"),
}

log = logging.getLogger("agenthost")


@dataclass(frozen=True)
class ApiKey:
    """The key of the API at `url`, which a program reads from the two named variables."""

    variable: str
    url_variable: str
    url: str = field(repr=False)
    key: str = field(repr=False)
    settings_variable: str | None = None
    """A variable with JSON settings. A program that has it reads the URL from there instead."""


@dataclass(frozen=True)
class Site:
    """Where a process runs. `plan_site` gives the one in the user's own folders.

    A workplace moves it to a copy, or seals it. An agent and its checks then start from the same
    site, and each adds what it needs itself.
    """

    folders: tuple[Path, ...]
    """The folders to work in, the working one first."""
    env: Mapping[str, str] = field(repr=False)
    may_edit: bool = True
    """Whether a sandbox lets the folders be written."""
    view: View | None = None
    """What the user and the workplace ask of the sandbox. None means that there is no sandbox."""
    hosts: "tuple[Host, ...] | None" = None
    """The hosts that may be reached. None means that the network is open."""
    shown: tuple[Path, ...] = ()
    """What the user wants to be there, although the sandbox or the copy would lack it."""
    keys: tuple[ApiKey, ...] = ()
    """Keys to replace by placeholders, which only a closed network can do."""
    sealed: bool = False
    """Whether the sandbox shows only what is needed of the home folder, and discards writes there.

    That is the sandbox's part of `--isolate`. The other part, the copy, is in `view`.
    """
    pass_env: tuple[str, ...] = ()
    """Globs for the variables that stay in `env` when the site is sealed."""
    withheld: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's variables that sealing took out of `env`."""
    start_folder: Path | None = None
    """Where a program starts, if not in our own current folder."""

    before_offline: Mapping[str, str] | None = field(default=None, repr=False, compare=False)
    """`env` as it was before sealing told the package managers to do without their registries."""

    @property
    def online_env(self) -> Mapping[str, str]:
        return self.before_offline or self.env

    @property
    def users_env(self) -> dict[str, str]:
        return {**self.withheld, **self.env}

    def view_for(self, env: Mapping[str, str], needs: View | None = None) -> View:
        """Return the whole view for a program that gets `env`, and create its writable folders."""
        ours, python = state_folder(), real_path(sys.executable)
        view = View(readable=[*self.folders, *self.shown, python], shown=self.shown, hidden=[ours])
        view = view | (self.view or View()) | (needs or View())
        for path in (ours, *view.writable):
            make_folder(path)
        if self.sealed:
            from agenthost.sandbox.sealing import sealed

            return sealed(view, self.folders[0], env, self.users_env)
        view |= View(private=[caches := expand(CACHES, env)])
        with suppress(SandboxError):
            make_folder(caches)
        editable = self.folders if self.may_edit else ()
        return view | View(writable=[p for each in editable for p in (each, *git_folders(each))])


def plan_site(
    folders: Sequence[PathLike],
    env: Mapping[str, str],
    *,
    may_edit: bool = True,
    sandbox: bool = False,
    sandbox_write: Sequence[PathLike] = (),
    hide: Sequence[PathLike] = (),
    show: Sequence[Path] = (),
    allow_host: Sequence[str] = (),
    pass_env: Sequence[str] = (),
    protected: Sequence[Path] = (),
) -> Site:
    """Return the site that these options of `contenox run` ask for. Nothing is started."""
    view, hosts = None, None
    if sandbox or sandbox_write or hide or allow_host:
        folders = folders or [Path.cwd()]
        view = View(
            writable=[Path(path).absolute() for path in sandbox_write],
            protected=protected,
            hidden=[path for given in hide for path in _to_hide(given, folders)],
        )
    if allow_host:
        from agenthost.sandbox.network.hosts import allowed_host

        hosts = tuple(map(allowed_host, allow_host))
    resolved = tuple(Path(folder).resolve() for folder in folders)
    return Site(resolved, env, may_edit, view, hosts, tuple(show), pass_env=tuple(pass_env))


def inherited_env() -> dict[str, str]:
    """Return our own environment, as a process that we start should get it."""
    env = INHERITED.get()
    return {name: value for name, value in env.items() if name not in _REPOSITORY_VARIABLES}


def make_folder(path: Path) -> None:
    """Only a folder that exists can be mounted."""
    try:
        if not path.exists():
            path.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SandboxError(f"cannot make {path} for the sandbox: {error.strerror}") from error


def _to_hide(given: PathLike, folders: Sequence[PathLike]) -> list[Path]:
    """Expand a path or glob of `--hide`. Warn if nothing matches: a typo would expose a secret."""
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111
    found = [path] if os.path.lexists(path) else list(Path("/").glob(str(path.relative_to("/"))))
    if not found:
        log.warning("there is nothing at %s to hide", path)
    if {each.resolve() for each in found} & {Path(folder).resolve() for folder in folders}:
        raise BadRequest(f"cannot hide {path}: the agent works there; hide paths inside it")
    return found or [path]
