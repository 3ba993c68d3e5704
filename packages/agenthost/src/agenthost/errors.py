"""Everything that agenthost raises on purpose."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

Hint = tuple[str, ...]


class HostError(Exception):
    """The base class of agenthost's errors. Its message is written for the user.

    The library does not know the commands of the program that uses it, so an error suggests a next
    step as data. `hint` is the step's name followed by its arguments, such as
    `("login", "claude")`, for a front end to put into words. It is empty if there is no suggestion.
    """

    def __init__(self, *args: object, hint: Hint = ()) -> None:
        super().__init__(*args)
        self.hint = hint


class PolicyError(HostError):
    """A policy, or its file, cannot be understood."""


class OutsideFolders(HostError):
    """A path is invalid, or leads out of the session's folders. `path` is its target, if known."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class FileRefused(HostError):
    """A file cannot be read or written as text: too large, not UTF-8, read-only or special."""


class SandboxError(HostError):
    """The sandbox cannot be set up, so nothing was run."""


class PatchError(HostError):
    """git cannot copy or compare a folder, or a patch does not fit it. The folder is untouched."""


class PatchDenied(PatchError):
    """A patch touches a path that its job's policy denies."""


class BadRequest(HostError):
    """The caller asked for something impossible, such as an unknown mode or conflicting options."""


class NotApproved(BadRequest):
    """The project file in `root` asks for more than an unapproved one may.

    `settings` are its lines, made safe to show, and `fingerprint` identifies just that content.
    """

    def __init__(self, message: str, root: Path, fingerprint: str, settings: Sequence[str]) -> None:
        super().__init__(message, hint=("trust",))
        self.root, self.fingerprint, self.settings = root, fingerprint, settings


class SetUpFailed(BadRequest):
    """The set-up line failed on the start state. `output` is the end of what it printed."""

    def __init__(self, exit_code: int, output: str, hint: Hint = ()) -> None:
        problem = f"the set-up exited with status {exit_code}, so nothing else was started"
        super().__init__(f"{problem}:\n{output}" if output else problem, hint=hint)
        self.exit_code, self.output = exit_code, output


class AgentFailed(HostError):
    """The agent could not start, died, or broke the protocol beyond use.

    `phase` is "start", or the method that was under way. `exit_code` or `signal` is set if the
    process ended. `command` and `stderr`, its last lines, have secrets masked.
    """

    def __init__(
        self,
        message: str,
        *,
        command: str = "",
        phase: str = "start",
        exit_code: int | None = None,
        signal: int | None = None,
        stderr: str = "",
        hint: Hint = (),
    ) -> None:
        super().__init__(message, hint=hint)
        self.command = command
        self.phase = phase
        self.exit_code = exit_code
        self.signal = signal
        self.stderr = stderr


class AgentError(HostError):
    """The agent answered a request with an error, and is still running.

    `phase` is the request's method. `code` and `data` are those of the JSON-RPC error.
    """

    def __init__(
        self, message: str, *, phase: str = "", code: int = 0, data: Any = None, hint: Hint = ()
    ) -> None:
        super().__init__(message, hint=hint)
        self.phase = phase
        self.code = code
        self.data = data


class LoginRequired(AgentError):
    """The agent needs a login first.

    Pass the id of one of `login_methods` to `Connection.login`.
    """


class CannotContinue(HostError):
    """The agent cannot continue an earlier session. No new one was started."""
