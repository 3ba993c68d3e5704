"""The runs of the checks on a start state, made once for all who need them."""

from collections import defaultdict
from collections.abc import Hashable

import anyio

from agenthost.checks.runs import Run
from agenthost.checks.tree_runner import TreeRunner
from agenthost.patches.snapshots import Snapshot

Rounds = list[list[Run]]
"""For each time that the checks were run on some files, the run of each check."""


class RunsBefore:
    """Remembers what the checks showed before any patch.

    All the attempts of a job use the same one, and so do all the jobs of a batch's task.
    """

    def __init__(self) -> None:
        self._rounds: defaultdict[Hashable, Rounds] = defaultdict(list)
        self._locks: defaultdict[Hashable, anyio.Lock] = defaultdict(anyio.Lock)

    async def make(
        self, runner: TreeRunner, start: Snapshot | None, *, twice: bool = False
    ) -> None:
        """Run the checks on `start`, unless that was done. If one fails, run them once more.

        A test that fails only now and then must not count as fixed by whichever patch comes next.
        If the caller is cancelled, the next one goes on from the rounds that are complete.
        """
        async with self._locks[key := _key_of(runner, start)]:
            if not (rounds := self._rounds[key]):
                rounds.append(await runner.run(start))
            has_failed = any(run.could_run and not run.passed for run in rounds[0])
            if len(rounds) == 1 and (twice or has_failed):
                rounds.append(await runner.run(start))

    def made(self, runner: TreeRunner, start: Snapshot | None) -> Rounds:
        return list(self._rounds[_key_of(runner, start)])


def _key_of(runner: TreeRunner, start: Snapshot | None) -> Hashable:
    """Jobs share runs only if all of this is equal. In a batch, each agent has its own options."""
    terms, site = runner.terms, runner.planned
    place = terms.kind, terms.hidden, site.folders, repr(site.view)
    return start and start.tree, terms.set_up, terms.checks, place
