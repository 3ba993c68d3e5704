"""Everything that agenthost raises on purpose."""


class HostError(Exception):
    """The root of agenthost's errors. Its text is written for the user."""


class PolicyError(HostError):
    """A policy, or its file, cannot be understood."""


class OutsideFolders(HostError):
    """A path does not lead to a place inside the session's folders."""


class FileRefused(HostError):
    """A file is not one to read or write as text: too large, not UTF-8, read-only or special."""


class SandboxError(HostError):
    """The sandbox cannot be set up, so nothing was run."""
