"""The right result for each of mockpeer's shipped faults, for the library and the command alike."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LAST_WORDS = "fatal: out of luck"
# Like npx or uvx, it stays as the agent's parent, and passes on no signal.
LAUNCHER = ("sh", "-c", '"$@"; exit $?', "launcher")


@dataclass(frozen=True)
class Survivable:
    """A fault after which the turn still ends well, with this text and these warnings."""

    text: str = "AB"
    warnings: tuple[str, ...] = ()
    chunks: str | None = None
    """All that the agent said, joined, where the reply is not just that."""


@dataclass(frozen=True)
class Fatal:
    """A fault that ends the agent's use. The message holds `says`; `text` came before it."""

    phase: str
    says: str
    text: str = ""
    exit_code: int | None = None
    signal: int | None = None
    stderr: str = ""


SURVIVABLE = {
    "noise": Survivable(warnings=("Welcome to mockpeer!",)),
    "bom": Survivable(),
    "crlf": Survivable(),
    "terminal-escapes": Survivable(),
    "byte-by-byte": Survivable("Aé🙂B"),
    "deep-nesting": Survivable(warnings=("limit of 200",)),
    "half-emoji": Survivable("A\ufffdB"),
    "not-utf8": Survivable("A\ufffdB"),
    "unknown-values": Survivable("A\n\nB", chunks="AB"),
    "stray-answers": Survivable(warnings=("answered no request of ours",)),
    "odd-ids": Survivable(),
    "unknown-methods": Survivable(),
    "early-updates": Survivable("B", chunks="AB"),
    "burst-then-exit": Survivable("".join(f"{n} " for n in range(5000))),
    "late-update": Survivable(),
    "stderr-flood": Survivable(),
    "ignore-eof": Survivable(),
    "ignore-sigterm": Survivable(),
}

FATAL = {
    "endless-line": Fatal("session/prompt", "limit of 64 MiB", "A"),
    "wrong-result": Fatal("session/prompt", "invalid result", "A"),
    "version-99": Fatal("initialize", "version 99, and this client speaks version 1"),
    "exit-at-start": Fatal("initialize", "status 7", exit_code=7, stderr=LAST_WORDS),
    "exit-after-initialize": Fatal("session/new", "status 7", exit_code=7, stderr=LAST_WORDS),
    "exit-mid-turn": Fatal("session/prompt", "status 7", "A", exit_code=7, stderr=LAST_WORDS),
    "killed-mid-turn": Fatal("session/prompt", "SIGKILL", "A", signal=9, stderr=LAST_WORDS),
    "close-stdout": Fatal("session/prompt", "closed its stdout", "A"),
    "close-stdin": Fatal("session/prompt", "closed its stdin"),
    "child-holds-pipe": Fatal("session/prompt", "status 7", "A", exit_code=7),
}


def script_env(script: str | Mapping[str, Any], folder: Path) -> dict[str, str]:
    """The variable that has mockpeer play a shipped script, or one with these sections."""
    if not isinstance(script, str):
        path = folder / "script.json"
        path.write_text(json.dumps({"version": 1, **script}))
        script = str(path)
    return {"ACP_MOCK_SCRIPT": script}
