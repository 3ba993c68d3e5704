"""A real agent in its default set-up, cut off from the network and the user's files."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from ..model_server import ModelServer, Rule, ToolCall
from ..processes import MARKER
from ..shell import Shell
from .agent import RealAgent
from .namespace import Namespace

INHERITED = ("PATH", "CONTENOX_HOME", "CONTENOX_CATALOG_URL", MARKER)


@dataclass(kw_only=True)
class World(Shell):
    """A shell inside the namespace, whose environment and `home` point `agent` at `model`."""

    agent: RealAgent
    command: list[str]
    home: Path
    model: ModelServer
    listen: Callable[[], socket.socket]

    def script(self, *calls: ToolCall, say: str = "Done.") -> str:
        """Return a new prompt, to which the model answers with `calls` in turn and then `say`."""
        prompt = f"Do task {uuid.uuid4().hex[:8]}."
        self.model.rules.append(Rule(prompt, say, calls))
        return prompt

    def set_up(self, env: Mapping[str, str], files: Mapping[str, str]) -> None:
        """Add variables, and files under `home`. In both, `$URL` stands for the model's."""

        def fill(text: str) -> str:
            return Template(text).substitute(URL=self.model.url)

        self.env.update({name: fill(value) for name, value in env.items()})
        for name, text in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(fill(text))

    def make_permissive(self) -> list[str]:
        """Call this first. Returns the options of `contenox run` that complete it."""
        self.env.update(self.agent.permissive_env)
        self.command.extend(self.agent.permissive_args)
        if execute := self.agent.permissive_execute:
            self.agent = replace(self.agent, execute=execute)
        return ["--mode", mode] if (mode := self.agent.permissive_mode) else []

    def register(self, *options: str) -> str:
        """Run `contenox agent add` with `options`, and return the agent's name."""
        self.contenox("agent", "add", self.agent.name, *options, "--", *self.command)
        return self.agent.name


@contextmanager
def open_world(agent: RealAgent, folder: Path) -> Iterator[World]:
    """Make a world whose home and workspace are new folders in `folder`."""
    command = agent.command()
    home, workspace = folder / "home", folder / "workspace"
    home.mkdir(parents=True)
    workspace.mkdir()
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    with (
        Namespace() as namespace,
        ModelServer(agent.side_rules, listener=namespace.listen()) as model,
    ):
        world = World(
            workspace,
            env | {"HOME": str(home), "LANG": "C.UTF-8"},
            namespace.prefix,
            agent=agent,
            command=command,
            home=home,
            model=model,
            listen=namespace.listen,
        )
        world.set_up(agent.env, agent.files)
        yield world
