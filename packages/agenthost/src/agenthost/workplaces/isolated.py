"""`Isolated`: a copy that a sandbox shows at the folder's own path, with little else around it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.local.variables import expand, named_in
from agenthost.patches.cache import key_of
from agenthost.patches.checkout import check_out
from agenthost.patches.differences import newly_ignored
from agenthost.patches.folder import Folder
from agenthost.patches.git import PrivateGit, on_disk
from agenthost.patches.snapshots import Snapshot
from agenthost.policy import Policy
from agenthost.profiles.profile import built_in
from agenthost.sandbox import toolchains, wheels
from agenthost.sandbox.copying import clear_way, copy_tree, remove
from agenthost.sandbox.credentials import ENV_FILES, secrets_in
from agenthost.sandbox.downloads import Downloads
from agenthost.sandbox.egress import base_url_hosts
from agenthost.sandbox.sealing import programs_for
from agenthost.sandbox.site import Site
from agenthost.sandbox.terminals import Finished
from agenthost.sandbox.view import OUR_MOUNTS, View
from agenthost.workplaces.copy import Copy
from agenthost.workplaces.ignored import IgnoredFiles
from agenthost.workplaces.leftovers import holds_dependencies, leftovers, paths_to_skip
from agenthost.workplaces.review import Review
from agenthost.workplaces.terms import Checks, SetUp

_NAMES_A_REGISTRY = ("pyproject.toml", "uv.toml", "uv.lock", "package-lock.json", ".npmrc")


class Isolated(Copy):
    """A copy in which paths, and the ignored files such as `.venv`, are as in the user's folder."""

    never_copied = ENV_FILES

    def path_for_agent(self, path: Path) -> Path:
        return path

    def policy(self, policy: Policy) -> Policy:
        return policy

    @classmethod
    def _check_out(cls, git: PrivateGit, snapshot: Snapshot) -> tuple[Snapshot, list[Path]]:
        return check_out(git, snapshot, seen_at=_mount_point_of)

    async def _set_up_first(
        self, set_up: SetUp, planned: Site, on_blocked: Callable[[str], None]
    ) -> Finished:
        """Run the line on the start state, in a tree of its own, and then share out what it left.

        If the user typed or approved it, it may reach any public host. So it must not run in a copy
        that an agent has worked in, and gets neither a model's key nor the project's `.env`, even
        if the checks do.
        """
        await on_disk(partial(remove, self._installed))
        self.baseline = replace(self.baseline, built=())
        origin = self.baseline.origin
        keys = {key["variable"] for profile in built_in().values() for key in profile.keys}
        planned = replace(
            planned,
            env={name: value for name, value in planned.env.items() if name not in keys},
            shown=tuple(p for p in planned.shown if not p.is_relative_to(self.terms.root)),
        )
        async with self._fresh_tree(origin) as git:
            site = await on_disk(partial(self._site_in, git.work_tree, planned))
            same_for = self.terms.root, planned.folders[0], origin.tree, set_up
            online = not set_up.unapproved
            site = replace(site, env=site.online_env) if online else site
            ran = await self._downloads.run(
                site, set_up.line, on_blocked, same_for=same_for, online=online
            )
            if ran.exit_code == 0:
                await on_disk(partial(self._take_leftovers, git))
        return ran

    def lacks_dependencies(self, review: Review) -> bool:
        return any(file.role == "dependencies" for file in review.found.files)

    def shares_nothing(self, planned: Site, checks: Checks) -> bool:
        """A host that is allowed may be a database, which two runs of the tests would both use."""
        is_opened = planned.hosts or (planned.view and planned.view.writable)
        return not (is_opened or checks.allow_host or checks.sandbox_write)

    def _seen_at(self, tree: Path) -> Path:
        return self.terms.root

    def _take_leftovers(self, git: PrivateGit) -> None:
        """Share out what the set-up has left in its tree.

        Dependencies go to a layer that the agent and every check get. Anything else may be a build
        of the old code, which no check must see, and goes only to the agent's copy.
        """
        tree, skipped, built = git.work_tree, list(paths_to_skip(git)), []
        self._installed.mkdir(parents=True, exist_ok=True)
        for path in leftovers(git):
            if holds_dependencies(path, tree, self.terms.root):
                (tree / path).rename(clear_way(self._installed, Path(path)))
            else:
                copy_tree(tree / path, self.files.resolve() / path)
                if self._ignored_in(tree).was_written(path):
                    built.append(path)
        self.baseline = replace(self.baseline, built=built)
        self._skip(skipped)
        # In a follow-up, the agent's changes must be newer than this build, which lacks them.
        for file in self.baseline.compare(since=self.baseline.origin).files:
            if Folder(self.files).status(file.path):
                os.utime(self.files / file.path, follow_symlinks=False)
        remove(self._wheels)
        self._ignored_in(self.files).mark_as_ready(again=True)

    @property
    def _downloads(self) -> Downloads:
        return Downloads(self.baseline.folder / "set-up")

    @property
    def _installed(self) -> Path:
        """The layer that holds what the set-up has installed in the project's folder."""
        return self._downloads.layers[0] / key_of(self.terms.root)

    @property
    def _wheels(self) -> Path:
        return self.baseline.folder / "wheels"

    def _ignored_in(self, tree: Path) -> IgnoredFiles:
        stale = set() if tree == self.files else set(self.baseline.built)
        ignored = [path for path in self.baseline.start.ignored if path not in stale]
        return IgnoredFiles(self.terms.root, tree.resolve(), ignored)

    def _written_but_ignored(self, end: Snapshot) -> list[str]:
        start, ignored = self.baseline.start, self._ignored_in(self.files)
        written = filter(ignored.was_written, start.ignored_stamps)
        return sorted({*newly_ignored(start, end), *written})

    def _site_in(self, tree: Path, planned: Site) -> Site:
        cwd = self._working_folder_in(tree, planned)
        passed = named_in(planned.env, planned.pass_env)
        env = toolchains.harmless_variables(planned.env) | passed
        withheld = {name: value for name, value in planned.env.items() if name not in env}
        hosts = (*(planned.hosts or ()), *base_url_hosts(passed))
        view = (planned.view or View()) | self._view_of(tree, planned)
        site = replace(planned, withheld=withheld, view=view, hosts=hosts, sealed=True)
        online = toolchains.sandbox_variables(env, tree, offline=False)
        offline = {}
        if not _may_reach_a_registry(site, env, cwd):
            offline = toolchains.sandbox_variables(env, tree, offline=True)
        if wheels.is_python_project(cwd):
            offline["PIP_FIND_LINKS"] = " ".join([*toolchains.find_links(env), str(wheels.PLACE)])
            view |= View(extras={wheels.PLACE: self._cached_wheels(env)})
        return replace(site, env=env | online | offline, view=view, before_offline=env | online)

    def _view_of(self, tree: Path, planned: Site) -> View:
        root, ignored, asked = self.terms.root, self._ignored_in(tree), planned.view or View()
        for path in map(Path.resolve, asked.writable):
            if path.is_relative_to(root):
                raise BadRequest(
                    f"{path} cannot be made writable, since an isolated agent gets a copy of it; "
                    "name only folders outside the one that is copied"
                )
        shown = {path for path in planned.shown if path.is_relative_to(root)}
        found = set(secrets_in(ignored.paths))
        # In a repository of dotfiles, the user's settings may be among the ignored files.
        found |= {file for file in toolchains.settings(planned.env) if root in file.parents}
        secrets = found - shown
        linked = programs_for(planned.env)
        linked.add_environments(path for path in ignored.paths if path not in secrets)
        return View(
            copy=(root, tree.resolve()),
            under_copy=ignored.bring({*secrets, *asked.hidden}, found - secrets, self._installed),
            not_under_copy=sorted(secrets),
            layers=ignored.layers,
            earlier=self._downloads.layers,
            private=sorted(linked.found),
            read_only=[path for path in planned.folders if not path.is_relative_to(root)],
            extras={_mount_point_of(store): store for store in self.baseline.borrowed},
            secrets=[*filter(Path.is_symlink, sorted(secrets)), *_agents_folders(planned.env)],
        )

    def _cached_wheels(self, env: Mapping[str, str]) -> Path:
        """Return a folder of links to the wheels that pip has cached, also in the set-up."""
        cache = toolchains.caches(env)["PIP_CACHE_DIR"].resolve()
        # The set-up's writes to the cache are in the layer of some folder above it.
        places = (cache, *cache.parents)
        layers = [
            each / key_of(place) / cache.relative_to(place)
            for each in self._downloads.layers
            for place in places
        ]
        if not self._wheels.exists():
            wheels.link_wheels(self._wheels, cache, layers)
        return self._wheels


def _may_reach_a_registry(site: Site, env: Mapping[str, str], project: Path) -> bool:
    """Whether an allowed host may be a registry. A local port is one only if a setting says so."""
    texts = toolchains.registries(env)
    for name in _NAMES_A_REGISTRY if site.hosts else ():
        with suppress(OSError):
            if (project / name).is_file():
                texts.append((project / name).read_text(errors="replace"))
    return any(
        not host.is_loopback or any(f":{host.port}" in text for text in texts)
        for host in site.hosts or ()
    )


def _mount_point_of(objects: Path) -> Path:
    """Return where the sandbox mounts an object store, since the copy covers the real `.git`."""
    return OUR_MOUNTS / "objects" / key_of(objects)


def _agents_folders(env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the state folders of every known agent, which hold its login."""
    # A variable may move a folder for one program and not for another, so both places count.
    for each in (env, {"HOME": str(expand("~/", env))}):
        for profile in built_in().values():
            yield from profile.state_paths(each)
