"""Runs a command that downloads packages, and keeps what it fetched for other sandboxes.

A set-up line, and npx or uvx, need a registry. An agent must not have one, since a registry also
takes uploads. So the command runs first, in a sandbox of its own that may reach any public host.
What it writes in the home folder and in tools' caches stays in that sandbox's layers, and later
sandboxes stack those below their own.

The first job to run a command also leaves those layers in the state folder. The next one starts
from them, and so downloads nothing twice.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import filterfalse
from pathlib import Path

from agenthost.local.variables import expand
from agenthost.patches.cache import MAX_AGE_SECONDS, key_of
from agenthost.sandbox import toolchains
from agenthost.sandbox.credentials import credentials, is_project_secret
from agenthost.sandbox.egress import hosts_of
from agenthost.sandbox.network.hosts import ANY_PUBLIC_HOST
from agenthost.sandbox.site import Site
from agenthost.sandbox.terminals import Finished, run_line
from agenthost.sandbox.view import View
from agenthost.threads import in_thread
from agentregistry import state_folder
from agentregistry.toolkit import remove_tree


class Downloads:
    """What one command has downloaded, kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._own, self._inherited = folder / "own", folder / "inherited"

    @property
    def layers(self) -> list[Path]:
        """The value for `View.earlier` with which a sandbox has these downloads."""
        return [self._own, self._inherited]

    async def run(
        self,
        site: Site,
        command: str | Sequence[str],
        on_blocked: Callable[[str], None],
        *,
        same_for: object,
        online: bool = True,
    ) -> Finished:
        """Run a command that the user chose, with the public hosts and their own registries open.

        Jobs share downloads only if their command and `same_for` are equal. That must cover all the
        code that the command runs, since such code could plant anything in a cache. With None, they
        share nothing. The `site` must be sealed, and gets no file of credentials even if shown.

        A command that the user did not choose is not `online`, and reaches only the site's hosts.
        """
        name = sha256(repr((command, site.env.get("HOME"), same_for)).encode()).hexdigest()[:24]
        shared = state_folder() / "fetched" / name
        await in_thread(partial(self._inherit, shared))
        view = replace(site.view or View(), layers=self._own, earlier=[self._inherited])
        opened = (*hosts_of(toolchains.registries(site.env)), ANY_PUBLIC_HOST) if online else ()
        hosts = (*(site.hosts or ()), *opened)
        secrets = {path.resolve() for path in credentials(site.users_env, {})}
        shown = [p for p in site.shown if secrets.isdisjoint((p.resolve(), *p.resolve().parents))]
        site = replace(
            site, view=view, hosts=hosts, shown=tuple(filterfalse(is_project_secret, shown))
        )
        ran = await run_line(site, command, on_blocked)
        if ran.exit_code == 0 and same_for is not None and not shared.exists():
            await in_thread(partial(self._share, shared, site))
        return ran

    def _inherit(self, shared: Path) -> None:
        for folder in self.layers:
            remove_tree(folder)
        for each in shared.parent.glob("*"):
            with suppress(OSError):
                if time.time() - each.stat().st_mtime > MAX_AGE_SECONDS:
                    # Renamed first, so that no job takes half of it for the whole.
                    remove_tree(each.rename(_draft_of(each)))
        try:
            _link_tree(shared, self._inherited)
        except OSError:  # There is none yet, or it has just expired.
            remove_tree(self._inherited)

    def _share(self, shared: Path, site: Site) -> None:
        """Publish, in one step, what was written to the toolchains' folders."""
        draft, home = _draft_of(shared), expand("~/", site.env).resolve()
        with suppress(OSError):  # Another job may be faster.
            draft.mkdir(mode=0o700, parents=True)
            for folder in sorted({each.resolve() for each in toolchains.folders(site.env, home)}):
                # A folder that the user has is a layer of its own. A new one is in the home's.
                names = [Path(key_of(folder))]
                names += [key_of(home) / folder.relative_to(home)] if home in folder.parents else []
                for name in names:
                    layer = self._own.resolve() / name
                    if layer.is_dir() and layer.resolve() == layer and not (draft / name).exists():
                        _link_tree(layer, draft / name)
            draft.rename(shared)
        remove_tree(draft)


def _draft_of(folder: Path) -> Path:
    return folder.with_suffix(f".{os.urandom(4).hex()}")


def _link_tree(source: Path, target: Path) -> None:
    """Copy by hard links. That is safe, as these files are only ever an overlay's lower layer."""
    shutil.copytree(source, target, symlinks=True, copy_function=os.link)
