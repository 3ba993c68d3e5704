"""Hands a `contenox run` command over to a keeper. It imports very little, to start quickly.

The client parses no options. It picks the keepers whose agent and session occur among the
arguments, and tries each over its Unix socket:

- The client sends one JSON line with the arguments, folder, environment and `identity`.
- The keeper parses the command. It accepts by sending its process id, or declines by closing.
- The client passes its stdin, stdout and stderr, and from then on forwards signals.
- The keeper runs the command on those streams, and sends the exit code.

A keeper runs nothing until it has the streams. So if it accepts too late, when the client has
already gone on to run the command itself, the prompt is still sent only once.
"""

import json
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress

from contenoxcli.keeper_sockets import digest, keepers_folder

OFFER_SECONDS = 2.0
DIED = -1
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def identity() -> list[object]:
    """Return what must match, besides the environment, for a keeper to stand in for this process.

    That is the installation of Contenox, the umask and the namespaces. Without the last, a command
    from inside a container could run outside it.
    """
    os.umask(umask := os.umask(0o077))
    places = [f"/proc/self/ns/{kind}" for kind in ("mnt", "net", "user")] + [__file__]
    found: list[object] = [sys.prefix, umask]
    for place in places:
        with suppress(OSError):
            status = os.stat(place)  # noqa: PTH116
            found.append(status.st_mtime_ns if place == __file__ else status.st_ino)
    return found


def can_hand_over(argv: Sequence[str]) -> bool:
    """Whether this is a `run` command that would mean the same in another process.

    A path such as /dev/fd/63 would not. And if the shell has closed a stream, as in `<&-`, our
    socket would take its number and be passed on in its place.
    """
    if None in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
        return False
    values = (word.partition("=")[2] if word.startswith("--") else word for word in argv)
    return argv[:1] == ["run"] and not any(
        value.startswith(("/dev/", "/proc/")) for value in values
    )


def hand_over(argv: Sequence[str]) -> int | None:
    """Have a keeper run the command, and return its exit code, or `DIED` if the keeper died.

    Returns None if no keeper accepts the command, which has then not begun.
    """
    if not can_hand_over(argv):
        return None
    words = {digest(part) for word in argv for part in (word, word.partition("=")[2])}
    with suppress(OSError, RuntimeError):  # There may be no keeper, or no home folder at all.
        for name in os.listdir(keepers_folder()):  # noqa: PTH208
            agent, _, session = name.partition("-")
            is_meant = agent in words and (session in words or "--continue" in argv)
            if is_meant and (code := offer(name, argv)) is not None:
                return code
    return None


def offer(name: str, argv: Sequence[str]) -> int | None:
    """Offer the command to the keeper at the socket `name`. Returns as `hand_over` does."""
    with socket.socket(socket.AF_UNIX) as keeper, keeper.makefile("rb") as answers:
        try:
            command: Mapping[str, object] = {
                "argv": argv,
                "cwd": os.getcwd(),  # noqa: PTH109
                "env": dict(os.environ),
                "identity": identity(),
            }
            keeper.settimeout(OFFER_SECONDS)
            with chdir(keepers_folder()):  # A socket's path may have only about 100 bytes.
                keeper.connect(name)
            keeper.sendall(json.dumps(command).encode() + b"\n")
            pid = int(answers.readline())
            socket.send_fds(keeper, [b"."], [0, 1, 2])
        except (OSError, ValueError):
            return None
        keeper.settimeout(None)
        _pass_signals_to(pid)
        try:
            return int(answers.readline())
        except (OSError, ValueError):
            return DIED
        finally:
            _pass_signals_to(None)


def _pass_signals_to(pid: int | None) -> None:
    """Forward signals to the keeper `pid`, or with None restore their default handling.

    Call it with None once the socket closes, since the id could then become another process's.
    """

    def pass_on(number: int, _: object) -> None:
        assert pid is not None
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            if number == signal.SIGTSTP:
                os.kill(os.getpid(), signal.SIGSTOP)  # This returns at `fg` or `bg`.
                os.kill(pid, signal.SIGCONT)

    for number in (*_PASSED_ON, signal.SIGTSTP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, pass_on if pid else signal.SIG_DFL)
