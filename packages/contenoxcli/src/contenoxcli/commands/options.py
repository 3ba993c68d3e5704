"""The options that the commands which start an agent share, and the job that they describe."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from agenthost import BadRequest
from agenthost.toolkit import (
    Job,
    check_timeout,
    continued_session,
    job_of,
    refuse_two_sessions,
)
from contenoxcli.commands.arguments import complete_session, pairs
from contenoxcli.commands.grouped_help import GROUPS

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}

# One variant of `typer.Option` for each heading of `--help`.
in_batch, in_reports, _agent, _policy, _checks, _limits, _isolation, _lifecycle = (
    partial(typer.Option, rich_help_panel=group) for group in GROUPS
)


def duration(given: str | float) -> float:
    """The seconds in `90`, `90s`, `15m` or `2h`. An option takes this as its `parser`."""
    text = str(given)
    unit = _SECONDS_IN.get(text[-1:])
    try:
        return check_timeout(float(text[:-1]) * unit if unit else float(text))
    except (ValueError, BadRequest) as error:
        problem = "give a number of seconds above 0, or a duration such as 90s, 15m or 2h"
        raise typer.BadParameter(problem) from error


PromptWords = Annotated[
    list[str] | None, typer.Argument(metavar="[PROMPT...]", help="The prompt for the agent.")
]
Cwd = Annotated[
    Path | None, _agent(metavar="DIR", help="The working folder. Default: the current one.")
]
AddDir = Annotated[
    list[Path] | None, _agent(metavar="DIR", help="Another folder that the agent may use.")
]
Files = Annotated[
    list[Path] | None,
    _agent("--file", metavar="PATH", help="Attach a text or image file to the prompt."),
]
SessionName = Annotated[
    str | None,
    _lifecycle(
        "--session",
        metavar="NAME",
        help="Start or continue the session of this name.",
        autocompletion=complete_session,
    ),
]
Continue = Annotated[
    bool, _lifecycle("--continue", help="Continue this agent's latest session in this folder.")
]
NoStdin = Annotated[bool, typer.Option("--no-stdin", help="Do not add piped stdin to the prompt.")]
Quiet = Annotated[bool, _lifecycle("--quiet", help="Show no progress and no summary.")]
NoDefaults = Annotated[
    bool, _lifecycle("--no-defaults", help="Ignore the defaults from `agent set`.")
]
Allow = Annotated[
    list[str] | None,
    _policy(metavar="KINDS", help="Allow these kinds of action, such as edit,execute, or all."),
]
Deny = Annotated[
    list[str] | None,
    _policy(metavar="KINDS", help="Deny these kinds of action, whatever else allows them."),
]
PolicyFile = Annotated[
    Path | None, _policy("--policy", metavar="FILE", help="A TOML file of rules.")
]
Sandbox = Annotated[
    bool, _isolation("--sandbox", help="Enforce the policy on writes, with bubblewrap.")
]
SandboxWrite = Annotated[
    list[Path] | None,
    _isolation(metavar="DIR", help="Keep this writable in the sandbox. Implies --sandbox."),
]
Hide = Annotated[
    list[Path] | None,
    _isolation(metavar="PATH", help="Hide this file or folder from the agent. Implies --sandbox."),
]
AllowHost = Annotated[
    list[str] | None,
    _isolation(
        metavar="HOST[:PORT]",
        help="Block all hosts but this and the agent's own. Implies --sandbox.",
    ),
]
Isolate = Annotated[
    bool,
    _isolation(
        "--isolate",
        help="Work in a sandboxed copy, with a closed network and your secrets hidden. "
        "Without --allow or --policy, everything but MCP tools is allowed.",
    ),
]
PassEnv = Annotated[
    list[str] | None, _isolation(metavar="NAME", help="Pass this variable to an isolated agent.")
]
Mode = Annotated[str | None, _agent(metavar="ID", help="Switch the agent to this mode.")]
Model = Annotated[str | None, _agent(metavar="NAME", help="The same as --set model=NAME.")]
Settings = Annotated[
    list[str] | None,
    _agent("--set", metavar="OPTION=VALUE", help="Set one of the agent's own options."),
]
Timeout = Annotated[
    float | None,
    _limits(
        metavar="DURATION",
        parser=duration,
        help="Give up after this long, such as 90s or 15m, start-up included.",
    ),
]
TurnTimeout = Annotated[
    float | None,
    _limits(metavar="DURATION", parser=duration, help="Give start-up, and each turn, this long."),
]
IdleTimeout = Annotated[
    float | None,
    _limits(
        metavar="DURATION",
        parser=duration,
        help="Give up if the agent is silent this long, unless it waits for Contenox or you.",
    ),
]
Record = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Save a recording of every frame, for mockpeer to replay."),
]
Copy = Annotated[
    bool, _isolation("--copy", help="Work in a private copy, and keep the changes as a patch.")
]
Apply = Annotated[
    bool,
    _isolation("--apply", help="Apply the copy's patch to the real folder, if the job succeeds."),
]
Strict = Annotated[
    bool, _policy("--strict", help="Fail on a denial, or on a change that was not allowed.")
]
Verify = Annotated[
    str | None,
    _checks(metavar="LINE", help="A shell line that must exit 0 after the agent's work."),
]
Schema = Annotated[
    Path | None,
    _checks(metavar="FILE", help="A JSON Schema for the reply. Only the JSON is printed."),
]
Retries = Annotated[
    int,
    _checks(
        metavar="N", help="Tell the agent why a check failed, and let it try again, up to N times."
    ),
]
MaxSteps = Annotated[
    int | None, _limits(metavar="N", help="Cancel the job after more than N tool calls.")
]
MaxCost = Annotated[
    float | None,
    _limits(metavar="AMOUNT", help="Cancel the job if the agent reports a higher cost."),
]
Keep = Annotated[
    float | None,
    _lifecycle(
        metavar="DURATION",
        parser=duration,
        help="Leave the agent running that long, for this session's next prompt.",
    ),
]
Detach = Annotated[
    bool, _lifecycle("--detach", help="Print the job's id, and run it in the background.")
]
NoHistory = Annotated[bool, _lifecycle("--no-history", help="Keep no record of this job.")]


def job_from(name: str, prompt: str, given: Mapping[str, Any]) -> Job:
    """Build the job for a command's options. `given` has their values by parameter name."""
    options = {**given, "file": given["files"], "set": pairs("--set", given["settings"])}
    if given.get("continue_"):
        refuse_two_sessions(given["session"])
        options["session"] = continued_session(name, given["cwd"])
    return job_of(name, prompt, options)
