"""Finds the processes that a test started, however far they were detached."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import psutil

MARKER = "E2E_TEST_ID"
POLL_SECONDS = 0.02


def wait_until(condition: Callable[[], object], seconds: float = 40) -> None:
    """For what no event tells of, such as a change in a process that is not our child."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(POLL_SECONDS)


def argv_of(process: psutil.Process) -> list[str]:
    """Empty if the process has ended since it was listed, as a short-lived helper often has."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


class Processes:
    """The processes that inherited `env`."""

    def __init__(self) -> None:
        self.env = {MARKER: uuid.uuid4().hex}

    def running(self) -> list[psutil.Process]:
        """Those that are alive this instant."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARKER) == self.env[MARKER]
        ]

    def working(self) -> list[psutil.Process]:
        """The same, without the shells that only wait to tidy up after a host's death."""
        return [each for each in self.running() if "contenox-lifeline" not in argv_of(each)]

    def assert_none_left(self, grace: float = 0) -> None:
        """Fail, and kill them, if any is still alive after `grace` seconds."""
        deadline = time.monotonic() + grace
        # No event tells of the end of a process that is not our child.
        while (left := self.running()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        commands = []
        for process in left:
            with suppress(psutil.NoSuchProcess):
                commands.append(process.cmdline())
                process.kill()
        assert not left, f"processes were left running: {commands}"
