"""One run of one task: what its handler is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from contenoxcli.chains.interface import Attachment, ChainIO, Prompt, TaskOutput
from contenoxcli.chains.spec import Task, is_plain


@dataclass
class Step:
    task: Task
    io: ChainIO
    values: Mapping[str, str | None]
    previous_output: str
    attachments: Sequence[Attachment]
    output: TaskOutput = field(default_factory=TaskOutput)

    def render(self, source: str | None) -> str:
        if source is None or is_plain(source):
            return source or ""
        from contenoxcli.chains.templates import render

        return render(source, self.values)

    @cached_property
    def input(self) -> str:
        template = self.task.prompt_template
        return self.previous_output if template is None else self.render(template)

    @property
    def instruction(self) -> str:
        return self.render(self.task.system_instruction)

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.input, self.attachments)

    @cached_property
    def argv(self) -> list[str]:
        return [self.render(argument) for argument in self.task.execute_config.argv]
