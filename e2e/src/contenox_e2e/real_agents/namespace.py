"""A network namespace with loopback alone, in which nothing can phone home."""

import socket
import subprocess
import sys
from typing import Self

from . import keeper


class Namespace:
    """Lasts as long as its `with` block. A command behind `prefix` runs inside."""

    def __enter__(self) -> Self:
        self._channel, keepers_end = socket.socketpair()
        # A user namespace lets anyone make a network namespace.
        unshare = ["unshare", "--user", "--map-root-user", "--net"]
        with keepers_end:
            # With no environment, the keeper does not count as a process left by the test.
            self._keeper = subprocess.Popen(
                [*unshare, sys.executable, "-I", keeper.__file__],
                stdin=keepers_end.fileno(),
                env={},
            )
        # Until the keeper has answered, nsenter could still find it in our own network.
        self.listen().close()
        target = f"--target={self._keeper.pid}"
        self.prefix = ["nsenter", target, "--user", "--net", "--preserve-credentials", "--"]
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._channel.close()
        self._keeper.wait()

    def listen(self) -> socket.socket:
        """A socket that listens on a free port inside, for a server that runs in this process."""
        try:
            self._channel.send(b".")
            _, (descriptor,), _, _ = socket.recv_fds(self._channel, 1, 1)
        except (ConnectionError, ValueError) as error:
            raise RuntimeError("unshare made no network namespace; see its stderr") from error
        return socket.socket(fileno=descriptor)
