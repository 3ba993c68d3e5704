"""How a command fails: each kind of failure, and its exit code."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "agent_error",
    "check_failed",
    "usage",
    "agent_failed",
    "login_required",
    "stopped",
    "unasked",
    "timeout",
    "hangup",
    "interrupted",
    "output_closed",
    "terminated",
]

EXIT_CODES: dict[Kind, int] = {
    "agent_error": 1,
    "check_failed": 1,
    "usage": 2,
    "agent_failed": 3,
    "login_required": 4,
    "stopped": 5,
    "unasked": 6,
    "timeout": 124,
    "hangup": 129,
    "interrupted": 130,
    "output_closed": 141,
    "terminated": 143,
}


@dataclass(eq=False)
class Failure(Exception):
    """Ends a command with a message that names the cause and the next step."""

    kind: Kind
    message: str
    agent_exit_code: int | None = None
    stderr: str = ""

    def __str__(self) -> str:
        return self.message

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.kind]
