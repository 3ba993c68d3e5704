"""Everything that agenthost raises on purpose."""

from pathlib import Path
from typing import Any

Hint = tuple[str, ...]


class HostError(Exception):
    """The root of agenthost's errors. Its text is written for the user.

    `hint` is for a front end that has a command for the next step. It is the step's name, and
    then what the step is about: `("login", "claude")`. It is empty if there is none.
    """

    def __init__(self, *args: object, hint: Hint = ()) -> None:
        super().__init__(*args)
        self.hint = hint


class PolicyError(HostError):
    """A policy, or its file, cannot be understood."""


class OutsideFolders(HostError):
    """A path does not lead to a place inside the session's folders. `path` is where it leads."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class FileRefused(HostError):
    """A file is not one to read or write as text: too large, not UTF-8, read-only or special."""


class SandboxError(HostError):
    """The sandbox cannot be set up, so nothing was run."""


class PatchError(HostError):
    """git cannot copy or compare a folder, or a patch does not fit it. The folder is untouched."""


class PatchDenied(PatchError):
    """A patch touches a path that its job's policy denies."""


class BadRequest(HostError):
    """The caller asked for what this agent does not offer, such as an unknown mode."""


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
    """The agent answered the method `phase` with an error, and still runs."""

    def __init__(
        self, message: str, *, phase: str = "", code: int = 0, data: Any = None, hint: Hint = ()
    ) -> None:
        super().__init__(message, hint=hint)
        self.phase = phase
        self.code = code
        self.data = data


class LoginRequired(AgentError):
    """The agent wants a login first. The connection's `login_methods` are the ways to."""


class CannotContinue(HostError):
    """The agent cannot continue an earlier session. No new one was started."""
