"""Runs a program, passes its output on, and keeps a copy of that in a record."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

Filter = Callable[[bytes], bytes]
_LONGEST_LINE = 1024**2
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# A process that a test left running may hold the pipes open, so their end is not the runner's end.
_LOOK_FOR_EXIT_SECONDS = 0.2
_LARGEST_PIPE = 1024**2


class Relay:
    """One start of a program, as the shim has described it in our arguments."""

    def __init__(self) -> None:
        self._records, self._shims, locale, self.program, *self.args = sys.argv[1:]
        # Python sets this variable for itself in the C locale. The program must not inherit that.
        os.environ.pop("LC_CTYPE", None)
        os.environ.update({"LC_CTYPE": locale} if locale else {})

    def hide_shims(self) -> None:
        folders = os.environ.get("PATH", "").split(":")
        os.environ["PATH"] = ":".join(each for each in folders if each != self._shims)

    def step_aside(self) -> NoReturn:
        """Become the program, with the arguments that it was given."""
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(self.program, [self.program, *self.args])

    def run(
        self,
        args: Sequence[str],
        facts: Mapping[str, object],
        *,
        shown: Filter = bytes,
        recorded: Filter = bytes,
        is_runner: bool = True,
    ) -> NoReturn:
        """Run the program, and end as it does. The record is `facts` as JSON, then its output.

        Each line goes through `shown` on its way to the user, and `recorded` to the record.
        """
        name = f"{self._records}/{time.time_ns():020}-{os.getpid()}"
        try:
            record = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError:
            self.step_aside()
        _write(record, json.dumps(facts).encode() + b"\n")
        if is_runner:
            self.hide_shims()
            os.environ["CONTENOX_IN_RUNNER"] = "1"
        # Where both streams go to one place, one pipe keeps their order.
        errors = subprocess.STDOUT if os.path.sameopenfile(1, 2) else subprocess.PIPE
        child = subprocess.Popen(
            [self.program, *args], stdout=subprocess.PIPE, stderr=errors, close_fds=False
        )
        for each in _FORWARDED:
            signal.signal(each, lambda number, _: child.send_signal(number))
        for stream, lines in _output_of(child):
            _write(record, b"".join(map(recorded, lines)))
            _write(stream, b"".join(map(shown, lines)))
        _write(1, shown(b""))
        if (code := child.wait()) < 0:
            with suppress(OSError):
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
        sys.exit(code)


def _output_of(child: "subprocess.Popen[bytes]") -> Iterator[tuple[int, list[bytes]]]:
    """Yield whole lines, with the number of the stream to which the child wrote them.

    If we fall behind, the order between two pipes is lost. We read stderr first and yield it last,
    so that its lines may come too late, but never too early.
    """
    streams = {pipe.fileno(): n for n, pipe in ((2, child.stderr), (1, child.stdout)) if pipe}
    unfinished = dict.fromkeys(streams.values(), b"")
    has_ended = False
    while streams and not has_ended:
        has_ended = child.poll() is not None
        select.select(streams, [], [], 0 if has_ended else _LOOK_FOR_EXIT_SECONDS)
        ready = (pipe for pipe in streams if select.select([pipe], [], [], 0)[0])
        for pipe, data in reversed([(pipe, os.read(pipe, _LARGEST_PIPE)) for pipe in ready]):
            stream = streams[pipe] if data else streams.pop(pipe)
            *lines, rest = (unfinished[stream] + data).split(b"\n")
            is_too_long = len(rest) > _LONGEST_LINE
            unfinished[stream] = b"" if is_too_long else rest
            yield stream, [line + b"\n" for line in lines] + [rest] * is_too_long
    yield from ((stream, [rest]) for stream, rest in unfinished.items() if rest)


def _write(file: int, data: bytes) -> None:
    """If the reader has gone, as `head` does, or the disk is full, the tests still run on."""
    with suppress(OSError):
        while data:
            try:
                data = data[os.write(file, data) :]
            except BlockingIOError:
                select.select([], [file], [])
