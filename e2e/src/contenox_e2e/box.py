"""A place to try the sandbox: no network, a home of its own, a chosen bubblewrap and user."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .real_agents.namespace import Namespace
from .real_agents.world import INHERITED
from .scripts import Step, able, call, declare, does
from .shell import Shell

# A user namespace makes root an ordinary user, with no capabilities, who owns root's files.
AS_ORDINARY_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")
EVERY_BOX = ("new bwrap, root", "new bwrap, user", "old bwrap, root", "old bwrap, user")
WITHOUT_OUR_MOUNTS = ("new bwrap, user, cannot mount", "old bwrap, user, cannot mount")
"""As under a strict AppArmor profile. The new bubblewrap has its own overlays; the old, none."""
_REFUSES_CAPABILITIES = '#!/bin/sh\ncase "$*" in *" --cap-add "*) exit 1; esac; exec {} "$@"\n'


def in_terminal(line: str) -> list[Step]:
    """Steps that run a shell line in a terminal, and say what it printed."""
    its = {"terminalId": "${t.terminalId}"}
    return [
        call("terminal/create", {"command": line}, save="t"),
        call("terminal/wait_for_exit", its),
        call("terminal/output", its, save="out"),
        {"say": "${out.output}"},
    ]


def as_the_agent(line: str) -> list[Step]:
    """The same, but the line runs in a process of the agent's own."""
    found = f"/tmp/found-{os.urandom(4).hex()}"  # Without a sandbox, this is in the real /tmp.
    return [
        does(f"set +e; ({line}) > {found} 2> /dev/null"),
        *in_terminal(f"cat {found}; rm {found}; echo"),
    ]


@dataclass(kw_only=True)
class Box(Shell):
    home: Path
    listen: Callable[[], socket.socket]

    def plant(self, files: dict[str, str]) -> None:
        """Write files below the home folder."""
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    def declare(self, steps: list[Step], **config: Any) -> None:
        loads: dict[str, list[Step]] = able(loadSession=True) | {"session/load": []}
        declare(self.home.parent, steps, loads, start=False, **config)

    def job(self, steps: list[Step], *options: str | Path, expect: int = 0, **config: Any) -> Any:
        """The JSON result of a scripted agent, with our stderr as `stderr`."""
        self.declare(steps, **config)
        done = self.contenox("run", "mock", "go", "--json", *options, expect=expect)
        return json.loads(done.stdout) | {"stderr": done.stderr}


def path_with(program: str, folder: Path, search_path: str) -> str:
    """A PATH on which `program` comes first, without the others in its folder."""
    folder.mkdir()
    (folder / Path(program).name).symlink_to(program)
    return f"{folder}{os.pathsep}{search_path}"


@contextmanager
def open_box(
    folder: Path, bubblewrap: str, *, as_root: bool, can_mount: bool = True
) -> Iterator[Box]:
    home = folder / "home"
    (workspace := home / "code/project").mkdir(parents=True)
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    env |= {"HOME": str(home), "PATH": path_with(bubblewrap, folder / "bin", env["PATH"])}
    if not can_mount:
        (folder / "bin/bwrap").unlink()
        (folder / "bin/bwrap").write_text(_REFUSES_CAPABILITIES.format(bubblewrap))
        (folder / "bin/bwrap").chmod(0o755)
    with Namespace() as namespace:
        prefix = [*namespace.prefix, *(() if as_root else AS_ORDINARY_USER)]
        yield Box(workspace, env, prefix, home=home, listen=namespace.listen)
