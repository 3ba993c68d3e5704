"""The options that say how an agent is driven."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from agenthost import Policy
from contenoxcli.commands.arguments import complete_session

PromptWords = Annotated[
    list[str] | None, typer.Argument(metavar="[PROMPT...]", help="What to say to it.")
]
Cwd = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder to work in. Default: this one.")
]
AddDir = Annotated[
    list[Path] | None, typer.Option(metavar="DIR", help="Another folder that it may use.")
]
Files = Annotated[
    list[Path] | None, typer.Option("--file", metavar="PATH", help="Attach a text or an image.")
]
SessionName = Annotated[
    str | None,
    typer.Option(
        "--session",
        metavar="NAME",
        help="Start or continue the conversation of this name.",
        autocompletion=complete_session,
    ),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="KINDS", help="Allow these kinds of tool, such as edit,execute, or all."),
]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="A TOML file of rules.")
]
Sandbox = Annotated[
    bool, typer.Option("--sandbox", help="Enforce the policy on writes, with bubblewrap.")
]
SandboxWrite = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="Keep this writable in the sandbox. Implies --sandbox."),
]
Mode = Annotated[str | None, typer.Option(metavar="ID", help="Switch the agent to this mode.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="Set an option, such as model=NAME."),
]
Timeout = Annotated[
    float | None, typer.Option(metavar="S", help="Give up after S seconds, start-up included.")
]
Record = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save every frame, for mockpeer to replay.")
]


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """Which agent to open a session with, and how."""

    name: str
    cwd: Path | None = None
    add_dir: Sequence[Path] = ()
    session: str | None = None
    sandbox: bool = False
    sandbox_write: Sequence[Path] = ()
    mode: str | None = None
    settings: Sequence[str] = ()
    record: Path | None = None


def policy_from(allow: Sequence[str] | None, file: Path | None) -> Policy:
    kinds = [kind.strip() for listed in allow or () for kind in listed.split(",") if kind.strip()]
    return Policy.load(file, allow=kinds) if file else Policy(kinds)
