"""The first program in a sandbox: `inside.py SOCKET ADDRESSES [COMMAND...]`.

Over the inherited SOCKET, it sends Contenox the descriptors that can be opened only from inside:
the sandbox's root folder, and a listening socket for each of the ADDRESSES on its loopback. It then
forks a helper that will start further commands, and execs COMMAND, or else waits for the end of its
stdin. An agent and its terminals thus share one file tree and one network, which two sandboxes
could not.

It runs as a script, and may import only the standard library and libacp's `undertaker.py`.
`inside_commands.py` is the other end of the socket.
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
    """Start a terminal for each message, which carries a control socket and a pipe for output."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.setsid()
    # Survive SIGTERM with a handler and not with SIG_IGN, which the commands would inherit.
    signal.signal(signal.SIGTERM, lambda *_: None)
    while descriptors := socket.recv_fds(host, 1, 2)[1]:
        import threading

        threading.Thread(target=run_terminal, args=descriptors, daemon=True).start()


def run_terminal(talk: int, output: int) -> None:
    """Run one command for Contenox, over the control socket `talk`.

    We read one JSON line with the command, and answer with `null` or the reason that it did not
    start. Its exit status follows on another line. When Contenox closes its side, we end the
    command's whole process tree.
    """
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
    """Exec the command, after undoing Python's changes to signal handling and locale variables."""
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
    # Fork twice, so that the helper is not a child of the command, which may wait for all of them.
    if (child := os.fork()) == 0:
        if os.fork() == 0:
            serve_terminals(host)
        os._exit(0)
    os.waitpid(child, 0)
    if command:
        become(command)
    sys.stdin.buffer.read()
