"""`contenox chat`. The chat itself is in the package `chat`."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated

import typer

from agenthost import HostError, Result
from agenthost.toolkit import failure_of
from contenoxcli.chat.loop import ChatLoop
from contenoxcli.commands import job
from contenoxcli.commands import options as o
from contenoxcli.commands.arguments import AgentName
from contenoxcli.commands.defaults import WithDefaults
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.running import fail_with, run_async
from contenoxcli.terminal.stdin import from_words
from contenoxcli.terminal.summary import patch_lines, show_summary

COMMAND_CLASS = WithDefaults


def chat(
    ctx: typer.Context,
    name: AgentName,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT...]", help="A first message.")
    ] = None,
    cwd: o.Cwd = None,
    add_dir: o.AddDir = None,
    files: o.Files = None,
    session: o.SessionName = None,
    continue_: o.Continue = False,
    allow: o.Allow = None,
    deny: o.Deny = None,
    policy: o.PolicyFile = None,
    sandbox: o.Sandbox = False,
    sandbox_write: o.SandboxWrite = None,
    hide: o.Hide = None,
    allow_host: o.AllowHost = None,
    isolate: o.Isolate = False,
    pass_env: o.PassEnv = None,
    mode: o.Mode = None,
    model: o.Model = None,
    settings: o.Settings = None,
    timeout: o.TurnTimeout = None,
    idle_timeout: o.IdleTimeout = None,
    copy: o.Copy = False,
    apply: o.Apply = False,
    strict: o.Strict = False,
    max_steps: o.MaxSteps = None,
    max_cost: o.MaxCost = None,
    no_history: o.NoHistory = False,
    no_defaults: o.NoDefaults = False,
    record: o.Record = None,
) -> None:
    """Talk with an agent. Ctrl-C cancels a turn, Ctrl-D ends the chat, and /help shows more.

    By default it may read and search, and anything else needs your approval. Without a terminal,
    each line of stdin is one message.

    \b
    Examples:
      contenox chat claude
      contenox chat claude --session fix --allow edit "why does the build fail?"
    """
    try:
        loop = ChatLoop(o.job_from(name, from_words(words), ctx.params), timeout)
    except HostError as error:
        fail_with(failure_of(error))
    at_terminal = all(file and file.isatty() for file in (sys.stdin, sys.stdout))
    try:
        if at_terminal and os.environ.get("TERM") not in ("dumb", "unknown"):
            from contenoxcli.chat.interactive import chat_at_terminal

            chat_at_terminal(loop)
        else:
            from contenoxcli.chat.by_lines import chat_by_lines

            chat_by_lines(loop)
    finally:
        if loop.result and loop.result.changes and loop.result.changes.files:
            show_summary(loop.result)
    if at_terminal and loop.result:
        _offer_patch(loop.result)


def _offer_patch(result: Result) -> None:
    changes, device = result.changes, TerminalPerson.device()
    if (
        device
        and result.job_id
        and changes
        and changes.patch
        and changes.files
        and not changes.applied
    ):
        person, lines = TerminalPerson(device, nullcontext), patch_lines(changes.patch.read_bytes())
        if run_async(lambda _: person.confirm("\n".join(lines), f"Apply it to {result.cwd}?")):
            job.apply(result.job_id)
