"""`spy.py LOG COMMAND...` runs an agent, and appends each line of both directions to LOG.

A line is logged, behind `client ` or `agent `, before it is passed on.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO


def relay(sender: bytes, source: IO[bytes], sink: IO[bytes], log: int) -> None:
    with suppress(BrokenPipeError), sink:
        for line in source:
            os.write(log, b"%b %b\n" % (sender, line.removesuffix(b"\n")))
            sink.write(line)
            sink.flush()


def main(log_path: str, *command: str) -> None:
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert agent.stdout
    threading.Thread(target=relay, args=(b"client", sys.stdin.buffer, agent.stdin, log)).start()
    relay(b"agent", agent.stdout, sys.stdout.buffer, log)
    code = agent.wait()
    # The other thread may be blocked on stdin for good, so do not wait for it.
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main(*sys.argv[1:])
