"""The keeper's process. `client.py` describes how a command is handed to it.

It runs each command through `main`, as any process would. Only two things differ: the event loop
outlasts the command, and so does the connection to the agent.
"""

import asyncio
import json
import os
import re
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import anyio

from agenthost.toolkit import KeptConversation
from agentregistry import Registry, RegistryError, state_folder
from agentregistry.toolkit import StopPipe, keeping, writing_in
from contenoxcli.commands.roles import ROLE, FindSession, Role
from contenoxcli.keeper.client import OFFER_SECONDS, identity
from contenoxcli.keeper_sockets import keepers_folder, socket_name
from contenoxcli.main import main
from contenoxcli.terminal.signals import EVENT_LOOP
from libacp.toolkit import first

FIRST_COMMAND_SECONDS = 30.0
# A keeper declines a command whose environment differs from its own. These variables are left out
# of that comparison, since they vary from one shell or terminal to the next.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|STY|GPG_TTY|SSH_(TTY|CLIENT|CONNECTION)"
    r"|(COLOR)?TERM|TERM_(PROGRAM(_VERSION)?|SESSION_ID)|(ITERM|WEZTERM|XTERM|GNOME_TERMINAL)_\w+"
    r"|(TMUX|KITTY|VTE|WT|KONSOLE|ALACRITTY|GHOSTTY|ZELLIJ|STARSHIP|ATUIN|VSCODE)(_\w+)?"
)


class _NotMine(BaseException):
    """Declines a command before it has run. The client then runs it itself."""


class Keeper(Role):
    """Runs the commands of one session, one at a time, on one running agent.

    `stop_pipe` is signalled when another process wants the session's lock.
    """

    def __init__(self, agent: str, session: str, stop_pipe: StopPipe, loop: asyncio.Runner) -> None:
        self._agent, self._session, self._stop_pipe, self._loop = agent, session, stop_pipe, loop
        self._conversation = KeptConversation(stop_pipe.was_signalled)
        self._conditions = identity(), _lasting(os.environ)
        self._socket = Path(keepers_folder(), socket_name(agent, session))
        self._seconds = FIRST_COMMAND_SECONDS
        self._client: socket.socket
        self._command: dict[str, Any] = {}
        self._took_it = False

    def serve(self, on_ready: Callable[[], None]) -> Callable[[], None]:
        """Run commands until the time is up, the agent is gone, or another process wants the
        session.

        A client may start its next command as soon as it has its exit code. So we send the code
        only when we are listening again or have released the session. For the last client, this
        returns a function that sends it, to be called after the release.

        `on_ready` is called when we first listen.
        """
        ROLE.set(self)
        EVENT_LOOP.set(lambda work: self._loop.run(work(), context=copy_context()))
        try:
            while True:
                with _listening(self._socket) as listener:
                    on_ready()
                    if not self._loop.run(self._wait_for_client(listener)):
                        return lambda: None
                    self._client, _ = listener.accept()
                on_ready = partial(_answer, self._client, self._run_command())
                if self._took_it and not self._conversation.is_running:
                    return on_ready
        finally:
            self._loop.run(self._conversation.close())

    def before_run(self, find_session: FindSession, keep: float | None) -> KeptConversation:
        """Accept the command and take over the client's streams, or raise `_NotMine`."""
        is_ours = find_session() == (self._agent, self._session)
        if (
            not is_ours
            or (self._command["identity"], _lasting(self._command["env"])) != self._conditions
        ):
            raise _NotMine
        try:
            self._client.sendall(b"%d\n" % os.getpid())
            _, (stdin, stdout, stderr), _, _ = socket.recv_fds(self._client, 1, 3)
        except (OSError, ValueError):
            raise _NotMine from None
        _become_stdio(stdin, stdout, stderr)
        os.environ.clear()
        os.environ.update(self._command["env"])
        self._took_it, self._seconds, self._conversation.may_stay = True, keep or 0, bool(keep)
        self._loop.get_loop().add_reader(self._client, self._client_died)
        return self._conversation

    async def _wait_for_client(self, listener: socket.socket) -> bool:
        async def readable(descriptor: int, answer: bool) -> bool:
            await anyio.wait_readable(descriptor)
            return answer

        async def agent_died() -> bool:
            conn = self._conversation.conn
            await (conn.wait_failed() if conn else anyio.sleep_forever())
            return False

        with anyio.move_on_after(self._seconds):
            asked_to_stop = partial(readable, self._stop_pipe.descriptor, False)
            return await first(
                asked_to_stop, partial(readable, listener.fileno(), True), agent_died
            )
        return False

    def _run_command(self) -> int | None:
        """Read the client's command and run it. Return its exit code, or None if we declined it."""
        self._took_it, code = False, None
        self._client.settimeout(OFFER_SECONDS)
        with suppress(OSError, ValueError, _NotMine):
            with self._client.makefile("rb") as lines:
                self._command = json.loads(lines.readline())
            os.chdir(self._command["cwd"])
            try:
                main(self._command["argv"])
            except SystemExit as ended:
                code = int(ended.code or 0)
        if not self._took_it:
            return None
        self._loop.get_loop().remove_reader(self._client)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        _become_stdio()
        if self._conversation.is_running:
            self._conversation.idle()
        return code

    def _client_died(self) -> None:
        """Stop the job and the agent, as would happen if the killed client had run them itself."""
        self._loop.get_loop().remove_reader(self._client)
        self._conversation.may_stay = False
        os.kill(os.getpid(), signal.SIGTERM)


def start_keeper(agent: str, session: str) -> bool:
    """Fork a keeper, and return whether it is listening.

    Taking the session's lock first makes any earlier keeper of this session exit.
    """
    try:
        with Registry.open() as registry, registry.sessions.lock(session):
            ready, tell = os.pipe()
    except (RegistryError, OSError):
        return False
    with os.fdopen(ready, "rb") as answer:
        with os.fdopen(tell, "wb"), suppress(OSError):
            if os.fork() == 0:
                _be_keeper(agent, session, tell)
        return answer.read(1) == b"."


def _be_keeper(agent: str, session: str, tell: int) -> NoReturn:
    def say_ready() -> None:
        os.write(tell, b".")
        os.close(tell)

    try:
        os.setsid()
        # Close inherited descriptors. A shell or a CI step that reads one of them as a pipe would
        # otherwise wait until the keeper exits.
        os.closerange(3, tell)
        os.closerange(tell + 1, os.sysconf("SC_OPEN_MAX"))
        _become_stdio()
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        with keeping(state_folder(), session) as stop_pipe, asyncio.Runner() as loop:
            answer_last_client = Keeper(agent, session, stop_pipe, loop).serve(say_ready)
        answer_last_client()
    finally:
        os._exit(0)


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    """Listen at `path` for the length of the block.

    While a command runs there is thus no socket. A second command does not queue behind it, but
    runs in its own process and reports at once that the session is in use.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        with writing_in(path.parent):
            path.unlink(missing_ok=True)
            os.chdir(path.parent)  # A socket's path may have only about 100 bytes.
            listener.bind(path.name)
            path.chmod(0o600)
        listener.listen()
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _answer(client: socket.socket, code: int | None) -> None:
    with client, suppress(OSError):
        client.sendall(b"" if code is None else b"%d\n" % code)


def _become_stdio(*descriptors: int) -> None:
    """Make these descriptors our stdin, stdout and stderr. With none, use /dev/null."""
    for number, descriptor in enumerate(
        descriptors or [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
    ):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _lasting(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _INCIDENTAL.fullmatch(name)}
