"""When to stop giving jobs to an agent that cannot start or log in."""

from collections import Counter, defaultdict
from dataclasses import replace

from agenthost.state.result import Failure

TRIES = 3


class FalseStarts:
    """Counts each agent's false starts: jobs that failed before it could begin on the prompt.

    The count starts again whenever one of its jobs gets further than that.

    The cause may lie in one folder, such as a broken settings file. So an agent is given up for a
    task after three false starts in it, and for the whole batch only after three different tasks.
    """

    def __init__(self) -> None:
        self._by_task: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._last: dict[str, Failure] = {}

    def note(self, agent: str, task: str, error: Failure | None, *, prompted: bool) -> None:
        if error and error.kind == "interrupted":
            return
        # Some agents find out that they need a login only when they get a prompt.
        if error and (not prompted or error.kind == "login_required"):
            self._by_task[agent][task] += 1
            self._last[agent] = error
        else:
            self._by_task[agent].clear()

    def reason_to_skip(self, agent: str, task: str) -> Failure | None:
        counts = self._by_task[agent]
        if counts[task] < TRIES and len(counts) < TRIES:
            return None
        last = self._last[agent]
        problem = f"not tried, as {agent} failed to start {counts.total()} times: {last.message}"
        return replace(last, message=problem)
