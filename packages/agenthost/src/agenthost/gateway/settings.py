"""What is served, and on which terms."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.gateway.audit import Audit
from agenthost.launch.command import AgentLike
from agenthost.launch.launcher import Launcher, PathLike
from agenthost.policy import Policy
from libacp import Limits


@dataclass(frozen=True)
class Gateway:
    """An agent to serve. `mode`, `sandbox` and `sandbox_write` are as for `connect`.

    Sessions stay inside `roots`. For a remote client, and in a sandbox, they default to the
    current folder.
    """

    agent: AgentLike
    policy: Policy = field(default_factory=Policy)
    _: KW_ONLY
    roots: Sequence[PathLike] = ()
    mode: str | None = None
    sandbox: bool = False
    sandbox_write: Sequence[PathLike] = ()
    audit: Audit | None = None
    limits: Limits = field(default_factory=Limits)

    def _launcher(self, *, remote: bool) -> Launcher:
        for root in map(Path, self.roots):
            if not root.is_dir():
                raise BadRequest(f"the root {root} is not a folder; create it, or name another")
        return Launcher(
            self.agent,
            self.policy,
            can_ask=True,
            mode_chosen=self.mode is not None,
            folders=self.roots or ([Path.cwd()] if remote else []),
            sandbox=self.sandbox,
            sandbox_write=self.sandbox_write,
            protected=[self.audit.path] if self.audit else [],
        )
