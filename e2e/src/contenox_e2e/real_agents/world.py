"""A real agent in its default set-up, cut off from the network and the user's files."""

import os
import shlex
import socket
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from ..model_server import ModelServer, Rule, ToolCall
from ..processes import MARKER
from ..repositories import make_repository
from ..shell import Shell
from .agent import RealAgent
from .namespace import Namespace

INHERITED = ("PATH", "CONTENOX_HOME", "CONTENOX_CATALOG_URL", MARKER)
# The SDKs of AWS, Google and Azure would otherwise look for a cloud machine's credentials.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
_ADD = "def add(a, b): return a {} b\\n"
# fast-agent keeps its state in the workspace.
_IGNORED = ".fast-agent/\nnode_modules/\n.env\n"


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

    def give_a_bug(self) -> list[str]:
        """Make the workspace a repository with a failing test, and script two tries at a fix.

        Returns the prompt and the options of `contenox run` that check the work.
        """
        test = "from calc import add\nassert add(2, 3) == 5, f'The sum is {add(2, 3)}.'\n"
        files = {
            "calc.py": "def add(a, b): return a - b\n",
            "test_calc.py": test,
            ".gitignore": _IGNORED,
        }
        make_repository(self.workspace, files)
        # The model cannot know where a copy is, so it works from the agent's own folder.
        wrong, right = (
            self.agent.execute(f"printf {shlex.quote(_ADD.format(sign))} > calc.py")
            for sign in "*+"
        )
        self.model.rules.append(Rule("The sum is 6.", "Now it adds.", [right]))
        return [self.script(wrong, say="Fixed."), "--verify", self.test_line, "--retries", "1"]

    @property
    def test_line(self) -> str:
        return f"{shlex.quote(sys.executable)} -B test_calc.py"

    def set_up(self, env: Mapping[str, str], files: Mapping[str, str]) -> None:
        """Add variables, and files under `home`. In both, `$URL` stands for the model's."""

        def fill(text: str) -> str:
            return Template(text).substitute(URL=self.model.url)

        self.env.update({name: fill(value) for name, value in env.items()})
        for name, text in files.items():
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(fill(text))

    @contextmanager
    def joined_by(self, agent: RealAgent) -> Iterator["World"]:
        """Another agent with a model of its own, in the same namespace, home and workspace."""
        with ModelServer(agent.side_rules, listener=self.listen()) as model:
            other = replace(self, agent=agent, command=agent.command(), model=model)
            other.set_up(agent.env, agent.files)
            yield other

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
            env | NO_METADATA | {"HOME": str(home), "LANG": "C.UTF-8"},
            namespace.prefix,
            agent=agent,
            command=command,
            home=home,
            model=model,
            listen=namespace.listen,
        )
        world.set_up(agent.env, agent.files)
        yield world
