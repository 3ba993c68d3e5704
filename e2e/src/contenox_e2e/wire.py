"""Frames that a spy saw, held to the pinned JSON Schema by a validator that is not ours."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from jsonschema import Draft202012Validator

from . import spy
from .peers import ROOT
from .shell import Argv

SCHEMA_PATH = ROOT / ".cache" / "acp-schema.json"
Side = Literal["client", "agent"]
Frame = dict[str, Any]


@dataclass(frozen=True)
class Wire:
    """The traffic between a client and the agent that `spy_on` wraps, one agent at a time."""

    log: Path

    def spy_on(self, agent: Argv) -> list[str]:
        """A command that behaves as `agent` does."""
        return [str(arg) for arg in (sys.executable, "-I", spy.__file__, self.log, *agent)]

    def lines(self) -> list[tuple[str, bytes]]:
        """Each line with its sender, in order."""
        parts = [line.partition(b" ") for line in self.log.read_bytes().split(b"\n")[:-1]]
        return [(sender.decode(), line) for sender, _, line in parts]

    def frames(self, side: Side, method: str | None = None) -> list[Frame]:
        """The frames that `side` sent, or only its calls of `method`."""
        frames = [json.loads(line) for sender, line in self.lines() if sender == side]
        return [frame for frame in frames if method in (None, frame.get("method"))]

    def assert_valid(self, side: Side) -> None:
        """Assert that `side` sent JSON, and valid ACP too if the schema has been fetched."""
        assert self.frames(side), f"the {side} sent nothing"
        if SCHEMA_PATH.exists():
            problems = list(violations(self.lines(), side))
            assert not problems, "\n".join(problems)


def violations(lines: Sequence[tuple[str, bytes]], side: Side) -> Iterator[str]:
    """What is wrong with the frames of `side`. The other's only tell what a response answers."""
    asked: dict[object, str] = {}
    for sender, line in lines:
        try:
            frame = json.loads(line)
        except ValueError:
            frame = None
        if not isinstance(frame, dict):
            if sender == side:
                yield f"not a JSON object: {line!r}"
        elif sender == side:
            for problem in _frame_problems(frame, side, asked):
                yield f"{problem}: {line.decode()}"
        elif "method" in frame and "id" in frame:
            asked[json.dumps(frame["id"])] = frame["method"]


def _frame_problems(frame: Frame, side: Side, asked: dict[object, str]) -> Iterator[str]:
    if frame.get("jsonrpc") != "2.0":
        yield "jsonrpc is not 2.0"
    if "id" in frame:
        yield from _schema_problems("RequestId", frame["id"])
    if len(frame.keys() & {"method", "result", "error"}) != 1:
        yield "needs one of method, result and error"
    elif "method" in frame:
        kind = "Request" if "id" in frame else "Notification"
        yield from _payload_problems(side, frame["method"], kind, frame.get("params"))
    else:
        method = asked.pop(json.dumps(frame.get("id")), None)
        if "error" in frame:
            yield from _schema_problems("Error", frame["error"])
        elif method is not None:
            yield from _payload_problems(side, method, "Response", frame["result"])
        # A null id is how an error answers a frame that could not be read.
        if method is None and not ("error" in frame and frame.get("id", 0) is None):
            yield "answers no open request"


def _payload_problems(side: Side, method: str, kind: str, payload: object) -> Iterator[str]:
    if method.startswith("_"):
        return
    # The schema's top level accepts any frame as an extension, so find the method's own type.
    # Its `x-side` is the side that handles the method, and so sends the response.
    for name, definition in _definitions().items():
        if definition.get("x-method") == method and name.endswith(kind):
            handler = definition["x-side"]
            if handler == "protocol" or (handler == side) == (kind == "Response"):
                yield from _schema_problems(name, payload)
                return
    yield f"the {side} has no {kind.lower()} {method}"


def _schema_problems(name: str, value: object) -> Iterator[str]:
    validator = Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": _definitions()})
    for error in validator.iter_errors(value):
        yield f"{name} at {error.json_path}: {error.message}"


@cache
def _definitions() -> dict[str, Frame]:
    definitions: dict[str, Frame] = json.loads(SCHEMA_PATH.read_bytes())["$defs"]
    return definitions
