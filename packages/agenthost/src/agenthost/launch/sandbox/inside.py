"""The first program in a sandbox: `inside.py SOCKET ADDRESSES COMMAND...`.

It gives the host what can only be had from inside: the root of the sandbox's files, and a
listening socket for each of the addresses on the sandbox's loopback. Then it becomes the agent,
and leaves behind a process that starts the agent's terminals. So all of them see one tree of
files, and one network.

It is run as a script, with the standard library and libacp's `undertaker.py` alone.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

TERM_SECONDS = 0.5


def listen_on(addresses: str) -> list[int]:
    descriptors = []
    for address in addresses.split():
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            descriptors.append(socket.create_server((host, int(port)), family=family).detach())
        except OSError as error:
            if host != "::1":  # Many machines have no IPv6.
                sys.exit(f"cannot listen on {address}: {error.strerror}")
    return descriptors


def serve_terminals(host: socket.socket) -> None:
    """Each message brings a terminal's socket to the host, and a pipe for its output."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.setsid()
    # Unlike an ignored signal, a handler is not passed on to the commands.
    signal.signal(signal.SIGTERM, lambda *_: None)
    while descriptors := socket.recv_fds(host, 1, 2)[1]:
        import threading

        threading.Thread(target=run_terminal, args=descriptors, daemon=True).start()


def run_terminal(talk: int, output: int) -> None:
    """Start a command, and tell its exit status. End it when the host stops talking."""
    import json
    import subprocess
    import threading

    with suppress(OSError), socket.socket(fileno=talk) as host, host.makefile("rb") as lines:
        try:
            token, argv, cwd, env = json.loads(lines.readline())
            process = subprocess.Popen(
                argv, cwd=cwd, env=env, stdout=output, stderr=output, start_new_session=True
            )
        except (OSError, ValueError) as error:
            host.sendall(json.dumps(str(error)).encode() + b"\n")
            return
        finally:
            os.close(output)
        host.sendall(b"null\n")
        waiter = threading.Thread(target=lambda: host.sendall(b"%d\n" % process.wait()))
        waiter.start()
        with suppress(OSError):
            lines.read()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        waiter.join(TERM_SECONDS)
        import_module("undertaker").end_tree(token, process.pid)
        waiter.join()


def become(command: list[str]) -> None:
    """The agent must not inherit what Python has done to the signals and the locale."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        env = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if b"=" in entry)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        sys.exit(f"cannot start {command[0]} in the sandbox: {error.strerror}")


if __name__ == "__main__":
    _, descriptor, addresses, *command = sys.argv
    sys.path.append(f"{os.path.dirname(__file__)}/acpexec")  # noqa: PTH120
    host = socket.socket(fileno=int(descriptor))
    host.set_inheritable(False)
    given = [os.open("/", os.O_PATH), *listen_on(addresses)]
    socket.send_fds(host, [b"."], given)
    for each in given:
        os.close(each)
    # Forked twice, it is no child of the agent's, which might wait for all of its children.
    if (child := os.fork()) == 0:
        if os.fork() == 0:
            serve_terminals(host)
        os._exit(0)
    os.waitpid(child, 0)
    become(command)
