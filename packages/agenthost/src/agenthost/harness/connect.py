"""`connect`, the entry point for working with a live agent."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import libacp
from agenthost.harness.harness import Harness
from agenthost.launch.command import AgentLike
from agenthost.launch.launch import Launch, plan_launch
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agenthost.session.connecting import OnStart, open_connection
from agenthost.session.connection import Connection
from agenthost.session.router import Router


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
    hide: Sequence[PathLike] = (),
    allow_host: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    limits: libacp.Limits | None = None,
    tap: libacp.Tap | None = None,
) -> AsyncIterator[Connection]:
    """Start an agent, initialize it, and yield the connection. Its processes end with the block.

    `agent` is a declared agent or a command. Raises `AgentFailed` if it cannot be started.

    - `harness` answers the agent's requests. It is any `libacp.Client`, by default a `Harness`.
    - `policy` replaces a `Harness`'s own. Any other client is then asked only about what needs
      approval, and receives only the file and terminal calls that are not denied.
    - `folders` are the only ones that sessions may use. In a sandbox, the default is the current
      folder.
    - `mode` is set on each session, in place of the mode that makes the agent ask first.
    - `sandbox`, `sandbox_write`, `hide` and `allow_host` are as in `contenox run`.
    - `env` adds to the environment that the agent and its terminals inherit.
    - `limits` and `tap` are as in `libacp.connect`.
    """
    client = harness or Harness()
    own = client if isinstance(client, Harness) else None
    launch = plan_launch(
        agent,
        policy or (own.policy if own else None),
        can_ask=own is None or own.can_ask,
        mode=mode,
        folders=folders,
        sandbox=sandbox,
        sandbox_write=sandbox_write,
        hide=hide,
        allow_host=allow_host,
        env=env,
        limits=limits,
    )
    async with connect_launch(launch, client, policy, tap) as conn:
        yield conn


def connect_launch(
    launch: Launch,
    client: libacp.Client,
    policy: Policy | None = None,
    tap: libacp.Tap | None = None,
    on_start: OnStart | None = None,
) -> AbstractAsyncContextManager[Connection]:
    """Like `connect`, for a launch that is already planned."""
    harness = client if isinstance(client, Harness) else None
    # Only a `Harness` keeps its files and terminals inside the sandbox.
    would_escape = launch.is_sandboxed and harness is None
    router = Router(client, harness, policy, local_calls=not (launch.is_remote or would_escape))
    return open_connection(launch, router, tap, on_start)
