"""The settings of a served agent, and the `Launch` made from them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.gateway.audit import Audit
from agenthost.launch.command import AgentLike
from agenthost.launch.launch import Launch, default_limits, plan_launch
from agenthost.launch.running import check_sandbox
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from libacp import Limits


@dataclass(frozen=True)
class Gateway:
    """An agent to serve. `mode` and the sandbox's options are as for `connect`.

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
    hide: Sequence[PathLike] = ()
    allow_host: Sequence[str] = ()
    audit: Audit | None = None
    limits: Limits = field(default_factory=default_limits)


async def launch_for(gateway: Gateway, *, remote: bool) -> Launch:
    """Plan the agent's launch for one client. Raises if the settings could not start it."""
    for root in map(Path, gateway.roots):
        if not root.is_dir():
            raise BadRequest(f"the root {root} is not a folder; create it, or name another")
    launch = plan_launch(
        gateway.agent,
        gateway.policy,
        can_ask=True,
        mode=gateway.mode,
        folders=gateway.roots or ([Path.cwd()] if remote else []),
        sandbox=gateway.sandbox,
        sandbox_write=gateway.sandbox_write,
        hide=gateway.hide,
        allow_host=gateway.allow_host,
        protected=[gateway.audit.path] if gateway.audit else [],
        limits=gateway.limits,
    )
    await check_sandbox(launch)
    return launch
