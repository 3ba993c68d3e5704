"""From the options to a live session."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from agenthost import Connection, Harness, Session, connect, named_session
from agentregistry import Registry
from contenoxcli.commands.arguments import pairs
from contenoxcli.driving.options import SessionOptions
from contenoxcli.failure import Failure
from contenoxcli.limits import connection_limits
from contenoxcli.render.text import note
from libacp import Tap


@asynccontextmanager
async def open_session(
    options: SessionOptions, harness: Harness, on_wait: Callable[[str], None]
) -> AsyncIterator[tuple[Connection, Session]]:
    """`on_wait` is told what is awaited. When the block ends, the agent is heard out and reaped."""
    settings = pairs("--set", list(options.settings))
    async with AsyncExitStack() as stack:
        registry = stack.enter_context(Registry.open())
        agent = registry.resolve(options.name)
        folders = _folders(options, registry, remote=agent.config.url is not None)
        on_wait(f"{agent.name} to start")
        connecting = connect(
            agent,
            harness,
            folders=folders,
            mode=options.mode or settings.pop("mode", None),
            sandbox=options.sandbox,
            sandbox_write=options.sandbox_write,
            limits=connection_limits(),
            tap=_recorder(options.record, stack) if options.record else None,
        )
        conn = await stack.enter_async_context(connecting)
        _warn(conn, harness, options)
        on_wait(f"{agent.name} to open a session")
        if options.session is None:
            session = await conn.new_session(folders[0], options.add_dir)
        else:
            named = named_session(conn, registry, options.session, folders[0], options.add_dir)
            session = await stack.enter_async_context(named)
        for option, value in settings.items():
            await session.set_option(option, value)
        yield conn, session
        # Before the transcript is saved, so that it has the agent's late words too.
        await conn.close()


def _folders(options: SessionOptions, registry: Registry, *, remote: bool) -> list[Path]:
    """The working folder, then the others. A continued session keeps its own."""
    saved = None
    if options.session is not None:
        # `named_session` would refuse these too, but only after the agent's slow start.
        with registry.sessions.lock(options.session):
            saved = registry.sessions.find_with(options.session, options.name)
    cwd = options.cwd or Path(saved.cwd if saved else ".")
    folders = [cwd, *options.add_dir, *map(Path, saved.additional_directories if saved else ())]
    for folder in folders:
        if not remote and not folder.is_dir():
            raise Failure("usage", f"{folder} is not a folder; create it, or name another")
    return folders


def _recorder(path: Path, stack: AsyncExitStack) -> Tap:
    from libacp.recording import Recorder, RecordingError

    try:
        return stack.enter_context(Recorder(path))
    except RecordingError as error:
        raise Failure("usage", f"{error}; name another file with --record") from error


def _warn(conn: Connection, harness: Harness, options: SessionOptions) -> None:
    if conn.profile is None and not harness.policy.allows_everything:
        hint = "" if conn.sandboxed else "; see --sandbox"
        note(f"notice: {conn.name} has no profile, so it may act without asking{hint}")
    can = conn.capabilities
    if options.session and not (can.load_session or can.session_capabilities.resume):
        note(f"notice: {conn.name} cannot continue a session; only the transcript is saved")
