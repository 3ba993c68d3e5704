"""`connect`: which policy holds for an agent, and who answers it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import libacp
from agenthost.harness.harness import Harness
from agenthost.launch.command import AgentLike
from agenthost.launch.launch import Launch, plan_launch
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agenthost.session.connecting import open_connection
from agenthost.session.connection import Connection
from agenthost.session.router import Router
from agenthost.session.session import Session
from agenthost.state.events import Decided, WentUnasked


@asynccontextmanager
async def connect(
    agent: AgentLike,
    harness: libacp.Client | None = None,
    *,
    policy: Policy | None = None,
    folders: Sequence[PathLike] = (),
    mode: str | None = None,
    sandbox: bool = False,
    sandbox_write: Sequence[PathLike] = (),
    env: Mapping[str, str] | None = None,
    limits: libacp.Limits | None = None,
    tap: libacp.Tap | None = None,
) -> AsyncIterator[Connection]:
    """Start a declared agent, or a command, and initialize it. Nothing of it outlives the block.

    `harness` answers the agent: any `libacp.Client`, by default a `Harness`. `policy` takes the
    place of a `Harness`'s own; any other client then gets only what that policy leaves open.
    `folders` are the only ones that sessions may use; in a sandbox they default to the current
    one. `mode` is set on each session, in place of the one that makes the agent ask. `env` adds to
    the environment that the agent and its terminals inherit.
    """
    client = harness or Harness(policy)
    can_ask = True
    if isinstance(client, Harness):
        policy, can_ask = policy or client.policy, client.can_ask
    launch = plan_launch(
        agent,
        policy,
        can_ask=can_ask,
        mode=mode,
        folders=folders,
        sandbox=sandbox,
        sandbox_write=sandbox_write,
        env=env,
        limits=limits,
    )
    async with connect_launch(launch, client, guarded=policy is not None, tap=tap) as conn:
        yield conn


def connect_launch(
    launch: Launch, client: libacp.Client, *, guarded: bool, tap: libacp.Tap | None = None
) -> AbstractAsyncContextManager[Connection]:
    """Unless it is `guarded` by the launch's policy, the client decides everything itself."""
    harness = client if isinstance(client, Harness) else None

    def report(session: Session, event: Decided | WentUnasked) -> None:
        if harness and isinstance(event, Decided):
            harness.on_permission(session, event.permission)
        elif harness and isinstance(event, WentUnasked):
            harness.on_unasked(session, event.call)

    # Only a `Harness` keeps its files and terminals inside the sandbox.
    would_escape = launch.sandbox is not None and harness is None
    local_calls = not (launch.is_remote or would_escape)
    policy, screen = launch.policy if guarded else Policy("all"), guarded and harness is None
    router = Router(client, policy, report, screen=screen, local_calls=local_calls)
    return open_connection(launch, router, tap)
