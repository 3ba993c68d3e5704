"""The options that say how an agent is driven."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from agenthost import BadRequest
from agenthost.toolkit import Job, check_timeout, policy_of, schema_of
from contenoxcli.commands.arguments import complete_session, pairs


def valid_timeout(seconds: float | None) -> float | None:
    try:
        check_timeout(seconds)
    except BadRequest as error:
        raise typer.BadParameter(str(error)) from error
    return seconds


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
Deny = Annotated[
    list[str] | None,
    typer.Option(metavar="KINDS", help="Deny these kinds of tool, whatever else allows them."),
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
Hide = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Hide this file or folder from it. Implies --sandbox."),
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST[:PORT]",
        help="Close the network but for the agent's own hosts and this. Implies --sandbox.",
    ),
]
Isolate = Annotated[
    bool,
    typer.Option(
        "--isolate", help="Work in a copy, with a closed network and no secrets. Allows the rest."
    ),
]
PassEnv = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Let this variable into --isolate.")
]
Mode = Annotated[str | None, typer.Option(metavar="ID", help="Switch the agent to this mode.")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="As --set model=NAME.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="OPTION=VALUE", help="Set an option, such as model=NAME."),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        metavar="S", callback=valid_timeout, help="Give up after S seconds, start-up included."
    ),
]
IdleTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="S",
        callback=valid_timeout,
        help="Give up after S seconds of silence, unless the agent waits for us.",
    ),
]
Record = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save every frame, for mockpeer to replay.")
]
Copy = Annotated[
    bool, typer.Option("--copy", help="Work in a private copy, and keep the changes as a patch.")
]
Apply = Annotated[
    bool, typer.Option("--apply", help="Apply a copy's patch here, if the job succeeds.")
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Fail on a denial, or on a change that was not allowed.")
]
Verify = Annotated[
    str | None, typer.Option(metavar="LINE", help="A shell line that must pass on the work.")
]
Schema = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A JSON Schema for the reply. Only the JSON is printed."),
]
Retries = Annotated[
    int, typer.Option(metavar="N", help="After a failed check, let the agent go on, N times.")
]
MaxSteps = Annotated[int | None, typer.Option(metavar="N", help="Cancel past N tool calls.")]
MaxCost = Annotated[
    float | None,
    typer.Option(metavar="AMOUNT", help="Cancel past this cost, as the agent tells it."),
]
Keep = Annotated[
    float | None,
    typer.Option(
        metavar="DURATION",
        callback=valid_timeout,
        help="Leave the agent running that long, for this conversation's next prompt.",
    ),
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Print the job's id, and run it in the background.")
]
NoHistory = Annotated[bool, typer.Option("--no-history", help="Keep no record of this job.")]


def job_from(name: str, prompt: str, given: Mapping[str, Any]) -> Job:
    """The job for the options of `run` or `chat`. `given` has them by parameter name."""

    def paths(option: str) -> list[Path]:
        return [Path(path) for path in given[option] or ()]

    return Job(
        name,
        prompt,
        cwd=given["cwd"] and Path(given["cwd"]),
        add_dir=paths("add_dir"),
        files=paths("files"),
        session=given["session"],
        policy=policy_of(given["allow"] or (), given["deny"] or (), given["policy"]),
        sandbox=given["sandbox"],
        sandbox_write=paths("sandbox_write"),
        mode=given["mode"],
        settings=({"model": given["model"]} if given["model"] else {})
        | pairs("--set", given["settings"]),
        idle_timeout=given["idle_timeout"],
        record=given["record"] and Path(given["record"]),
        hide=paths("hide"),
        allow_host=given["allow_host"] or (),
        isolate=given["isolate"],
        pass_env=given["pass_env"] or (),
        policy_is_chosen=bool(given["allow"] or given["policy"]),
        copy=given["copy"],
        apply=given["apply"],
        strict=given["strict"],
        verify=given.get("verify"),
        schema=schema_of(given.get("schema")),
        retries=given.get("retries", 0),
        max_steps=given["max_steps"],
        max_cost=given["max_cost"],
        no_history=given["no_history"],
    )
