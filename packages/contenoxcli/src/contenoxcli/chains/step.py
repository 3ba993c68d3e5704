"""One execution of a task: what its handler is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from contenoxcli.chains.errors import TaskFailed
from contenoxcli.chains.interface import Attachment, ChainIO, Prompt, TaskOutput
from contenoxcli.chains.spec import Task, is_plain
from libacp.toolkit import call_bounded

TEMPLATE_SECONDS = 5
TEMPLATE_MEBIBYTES = 512


@dataclass
class Step:
    task: Task
    io: ChainIO
    values: Mapping[str, str | None]
    previous_output: str
    attachments: Sequence[Attachment]
    output: TaskOutput = field(default_factory=TaskOutput)
    argv: list[str] = field(default_factory=list)
    """A command's arguments, rendered once so that what runs is exactly what was approved."""

    async def render(self, source: str | None) -> str:
        """Fill a template.

        One that loops or computes could block the event loop for good, so it runs in a process of
        its own, which a limit, a cancel or a timeout can kill.
        """
        if source is None or is_plain(source):
            return source or ""
        from contenoxcli.chains.templates import fill, is_simple

        values = {name: text for name, text in self.values.items() if name in source}
        try:
            if is_simple(source):
                return fill(source, values)
            text: str = await call_bounded(
                fill, source, values, cpu_seconds=TEMPLATE_SECONDS, mebibytes=TEMPLATE_MEBIBYTES
            )
        except Exception as error:  # An expression can raise whatever Python can.
            raise TaskFailed(f"a template failed: {error}") from error
        return text

    async def input(self) -> str:
        template = self.task.prompt_template
        return self.previous_output if template is None else await self.render(template)

    async def instruction(self) -> str:
        return await self.render(self.task.system_instruction)

    async def prompt(self) -> Prompt:
        return Prompt(await self.input(), self.attachments)
