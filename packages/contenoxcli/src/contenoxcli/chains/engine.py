"""Runs a chain's tasks for one prompt. It knows nothing of the protocol."""

import shlex
from collections import Counter

import anyio
import anyio.lowlevel

from contenoxcli.chains.errors import ChainError, TaskFailed, TurnStopped
from contenoxcli.chains.handlers import HANDLERS
from contenoxcli.chains.interface import Action, ChainIO, Progress, Prompt
from contenoxcli.chains.spec import END, INPUT, Branch, Chain, Task
from contenoxcli.chains.step import Step

MAX_STEPS = 100
_QUOTED_CHARACTERS = 2000


async def run_chain(chain: Chain, prompt: Prompt, io: ChainIO) -> None:
    """Raises ChainError if the turn fails, and TurnStopped if it ends early."""
    await _Engine(chain, prompt, io).to_end()


class _Engine:
    """The progress of one turn through a chain. A step is one execution of a task."""

    def __init__(self, chain: Chain, prompt: Prompt, io: ChainIO) -> None:
        self._chain = chain
        self._prompt = prompt
        self._io = io
        self._tasks = {task.id: task for task in chain.tasks}
        self._values: dict[str, str | None] = {**dict.fromkeys(self._tasks), INPUT: prompt.text}
        self._done: list[Task] = []
        # With one task and no `on_failure`, a plan or a tool call for the step would add nothing to
        # the reply or the error, so neither is shown.
        self._shows_steps = len(chain.tasks) > 1 or chain.tasks[0].transition.on_failure is not None

    async def to_end(self) -> None:
        edges: Counter[tuple[str, str]] = Counter()
        task, output, traversals = self._chain.tasks[0], self._prompt.text, 0
        while len(self._done) < MAX_STEPS:
            await anyio.lowlevel.checkpoint()
            await self._show_plan(task)
            # A task that runs again in a turn has already been shown the prompt's images.
            attachments = self._prompt.attachments if self._values[task.id] is None else ()
            step = Step(task, self._io, self._values, output, attachments)
            try:
                output = await self._perform(step)
            except TaskFailed as failure:
                if task.transition.on_failure is None:
                    raise self._error(task, _failure_text(failure, step)) from failure
                output, target = str(step.output) or str(failure), task.transition.on_failure
            else:
                target = self._choose(task, output, traversals)
            self._values[task.id] = output
            self._done.append(task)
            if target == END:
                await self._show_plan(None)
                return
            edges[task.id, target] += 1
            task, traversals = self._tasks[target], edges[task.id, target]
        raise self._error(
            task,
            f"stopped at the limit of {MAX_STEPS} steps in a turn; "
            "end the loop with an edge_traversed_at_least branch",
        )

    async def _perform(self, step: Step) -> str:
        task = step.task
        if task.handler == "command":
            step.argv = [await step.render(word) for word in task.execute_config.argv]
        action = self._action(step)
        if action and not await self._io.begin(action):
            raise TurnStopped("refusal")
        try:
            with anyio.move_on_after(task.timeout) as deadline:
                output = await HANDLERS[task.handler](step)
            if deadline.cancelled_caught:
                raise TaskFailed(f"timed out after {task.timeout:g} s")
        except TaskFailed as failure:
            if action:
                await self._io.finish(action, _failure_text(failure, step), failed=True)
            raise
        if action:
            await self._io.finish(action, output if task.handler in ("command", "route") else "")
        self._values[task.id] = output
        await self._io.say(await step.render(task.print))
        return output

    def _action(self, step: Step) -> Action | None:
        """The tool call that shows this step to the user, if any.

        A command's title is exactly what will run, since the user is asked to approve it.
        """
        if step.task.handler == "command":
            line = shlex.join(step.argv)
            return Action(line, "execute", {"command": line})
        if self._shows_steps and step.task.handler not in ("noop", "raise_error"):
            return Action(step.task.title, "think")
        return None

    def _choose(self, task: Task, output: str, traversals: int) -> str:
        if not task.transition.branches:
            return END
        for branch in task.transition.branches:
            if _matches(branch, output, traversals):
                return branch.goto
        raise self._error(
            task, f"no branch matches its output {output[:200]!r}; add a default branch"
        )

    async def _show_plan(self, current: Task | None) -> None:
        """Show the steps taken, then a guess at the rest: each task's last branch is followed."""
        if not self._shows_steps:
            return
        ahead: dict[str, Task] = {}
        task = current
        while task and task.id not in ahead and len(ahead) < MAX_STEPS:
            ahead[task.id] = task
            branches = task.transition.branches
            task = self._tasks.get(branches[-1].goto) if branches else None
        entries: list[tuple[str, Progress]] = [(done.title, "completed") for done in self._done]
        entries += [
            (task.title, "in_progress" if task is current else "pending") for task in ahead.values()
        ]
        await self._io.show_plan(entries)

    def _error(self, task: Task, reason: str) -> ChainError:
        return ChainError(f"chain {self._chain.id!r}, task {task.id!r}: {reason}")


def _matches(branch: Branch, output: str, traversals: int) -> bool:
    when = branch.when or ""
    match branch.operator:
        case "equals":
            return output.strip() == when.strip()
        case "contains":
            return when in output
        case "starts_with":
            return output.lstrip().startswith(when.lstrip())
        case "ends_with":
            return output.rstrip().endswith(when.rstrip())
        case "edge_traversed_at_least":
            return traversals >= int(when)
        case "default":
            return True


def _failure_text(failure: TaskFailed, step: Step) -> str:
    return f"{failure}\n{str(step.output)[-_QUOTED_CHARACTERS:]}".strip()
