"""Runs a job's set-up and checks on one state of its files."""

import stat
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from agenthost.checks.runs import Run
from agenthost.errors import SetUpFailed
from agenthost.patches.folder import Folder
from agenthost.patches.git import on_disk
from agenthost.patches.snapshots import MAX_FILE_BYTES, Snapshot
from agenthost.sandbox.site import ApiKey, Site
from agenthost.sandbox.terminals import run_line
from agenthost.secrets import Secrets
from agenthost.state.events import Event, Notice, Waiting
from agenthost.workplaces.review import Review
from agenthost.workplaces.set_up import planned_for, with_access
from agenthost.workplaces.terms import Access, Terms
from agenthost.workplaces.tree import Checkout, Tree
from agenthost.workplaces.workplace import Workplace

if TYPE_CHECKING:
    from agenthost.sandbox.obstacles import Obstacle

_SHOWN_CHARACTERS = 2000

Rewritten = dict[str, tuple[bytes, bytes]]
"""The content of some files, before and after a check."""


@dataclass(frozen=True)
class TreeRunner:
    """Runs the lines that `terms` name, at sites that are made from the `planned` one.

    They run code that an agent wrote, so if the agent is sandboxed, they get a sandbox too.
    `workplace` is None for a job in a folder whose changes are not compared.
    """

    terms: Terms
    planned: Site
    workplace: Workplace | None
    secrets: Secrets
    tell: Callable[[Event], None]
    on_blocked: Callable[[str], None]
    keys: Callable[[], Sequence[ApiKey]] = tuple
    """Gives the API keys that were kept from the agent. A check runs its code, and gets none."""

    async def set_up(self) -> None:
        """Run any set-up line on the start state. Raises `SetUpFailed` if it fails."""
        if not (self.workplace and (set_up := self.terms.set_up)):
            return
        self.tell(Waiting("the set-up"))
        planned = planned_for(set_up, self._planned_for(set_up))
        ran = await self.workplace.set_up(planned, self.on_blocked)
        if ran and ran.exit_code:
            self._tell_obstacles(ran.obstacles)
            output = self.secrets.scrub(ran.output).strip()[-_SHOWN_CHARACTERS:]
            raise SetUpFailed(ran.exit_code, output, ("trust_set_up",) if set_up.unapproved else ())

    async def run(self, at: Snapshot | None) -> list[Run]:
        """Run the checks on a snapshot, in order and in one tree. Return a run for each."""
        async with self._checkout(at) as checkout:
            quiet = replace(self, tell=lambda _: None)
            return await quiet._prepare(checkout) or await quiet._run_checks(checkout)

    async def run_on_work(
        self, review: Review | None, *, may_mend: bool
    ) -> tuple[list[Run], Rewritten]:
        """Run the checks on the patched files, and explain a failure that is not the patch's.

        A check such as `ruff --fix` passes by rewriting files. With `may_mend`, the second value
        has what it has rewritten of the patch's own files.
        """
        paths = [file.path for file in review.found.files] if review and may_mend else []
        async with self._checkout(review.found.after if review else None) as checkout:
            if failed := await self._prepare(checkout):
                return failed, {}
            before = await on_disk(partial(_contents, checkout.tree, paths))
            runs = await self._run_checks(checkout)
            after = await on_disk(partial(_contents, checkout.tree, list(before)))
        if self.workplace and review:
            self._suggest_set_up(self.workplace, review, runs)
        return runs, {p: (before[p], after[p]) for p in after if after[p] != before[p]}

    async def write(self, contents: Mapping[str, bytes]) -> None:
        """Give files of the agent's copy these contents."""
        if self.workplace:
            await on_disk(partial(self.workplace.take_in, contents))

    @asynccontextmanager
    async def _checkout(self, at: Snapshot | None) -> AsyncIterator[Checkout]:
        if self.workplace and at:
            async with self.workplace.checkout(at) as checkout:
                yield checkout
        else:
            yield Checkout(Tree.in_place(self.terms.root), lambda planned: planned)

    async def _prepare(self, checkout: Checkout) -> list[Run]:
        """Run any set-up line. If it fails, return that failure as the run of each check."""
        if not (self.terms.checks and (set_up := self.terms.set_up)):
            return []
        site = await self._site_in(checkout, planned_for(set_up, self._planned_for(set_up)))
        ran = await run_line(site, set_up.line, self.on_blocked)
        self._tell_obstacles(ran.obstacles)
        failed = Run(ran.exit_code, ran.output, failed_set_up=set_up.line)
        return [failed] * len(self.terms.checks.lines) if ran.exit_code else []

    async def _run_checks(self, checkout: Checkout) -> list[Run]:
        from agenthost.checks.running import run_check  # This imports every runner's module.

        assert self.terms.checks is not None
        runs, planned = [], with_access(self.terms.checks, self._planned_for(self.terms.checks))
        for line in self.terms.checks.lines:
            site = await self._site_in(checkout, planned)
            run, obstacles = await run_check(line, site, checkout.tree, self.on_blocked)
            self._tell_obstacles(obstacles)
            runs.append(run)
        return runs

    def _planned_for(self, lines: Access) -> Site:
        folders = (self.terms.root, *self.planned.folders[1:])
        return replace(self.planned, folders=folders) if lines.at_root else self.planned

    async def _site_in(self, checkout: Checkout, planned: Site) -> Site:
        site = await on_disk(partial(checkout.site, planned))
        # A key is in a sealed site's variables only if the user has passed it on.
        return replace(site, keys=tuple(key for key in self.keys() if key.variable in site.env))

    def _tell_obstacles(self, obstacles: "Sequence[Obstacle]") -> None:
        for obstacle in obstacles:
            self.tell(Notice(obstacle.message, obstacle.hint))

    def _suggest_set_up(self, workplace: Workplace, review: Review, runs: Sequence[Run]) -> None:
        failed = [run for run in runs if run.exit_code]
        if failed and not self.terms.set_up and workplace.lacks_dependencies(review):
            from agenthost.sandbox.obstacles import lacks_dependency

            if any(lacks_dependency(run.output) for run in failed):
                problem = "the check ran in a fresh copy, which may lack some dependencies"
                self.tell(Notice(problem, ("setup",)))


def _contents(tree: Tree, paths: Sequence[str]) -> dict[str, bytes]:
    folder, found = Folder(tree.files), {}
    for path in paths:
        with suppress(OSError):
            status = folder.status(path)
            if status and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
                found[path] = folder.read(path, status.st_mode)
    return found
