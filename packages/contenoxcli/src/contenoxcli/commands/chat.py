"""`contenox chat`. The chat itself is in the package `chat`."""

import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from agenthost import Result
from agenthost.toolkit import evidence_in
from contenoxcli.chat.loop import ChatLoop
from contenoxcli.commands.arguments import AgentName
from contenoxcli.commands.job_landing import apply
from contenoxcli.commands.options import WithDefaults, job_with_defaults
from contenoxcli.errors import CommandError
from contenoxcli.terminal.evidence import evidence_lines
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.stdin import from_words
from contenoxcli.terminal.summary import patch_lines, show_summary


class ChatCommand(WithDefaults):
    interface = "chat"
    helps = (
        ("timeout", "Give start-up, and each turn, this long."),
        ("verify", "A shell line that must pass on a copy's patch, when the chat ends."),
    )


COMMAND_CLASS = ChatCommand


def chat(
    ctx: typer.Context,
    name: AgentName,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT...]", help="A first message.")
    ] = None,
) -> None:
    """Talk with an agent. Ctrl-C cancels a turn, Ctrl-D ends the chat, and /help shows more.

    By default it may read and search, and anything else needs your approval. Without a terminal,
    each line of stdin is one message.

    \b
    Examples:
      contenox chat claude
      contenox chat claude --session fix --allow edit "why does the build fail?"
    """
    job = run_async(partial(job_with_defaults, name, ctx.meta["options"], ctx.meta["stored"]))
    options = job.options
    if options.verify and options.kind == "folder":
        if "verify" not in options.defaulted:
            problem = "a chat's checks judge the patch of a copy"
            raise CommandError("usage", problem, ("use_a_copy",))
        options = replace(options, verify=())
    loop = ChatLoop(replace(job, prompt=from_words(words), options=options))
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
        and not (changes.applied or changes.branch)
    ):
        person, lines = TerminalPerson(device, nullcontext), patch_lines(changes.patch.read_bytes())
        if result.verdict:  # A long patch has pushed the summary off the screen.
            lines += [
                "",
                f"Verdict: {result.verdict}",
                *evidence_lines(evidence_in(result.as_json())),
            ]
        if run_async(lambda _: person.confirm("\n".join(lines), f"Apply it to {result.cwd}?")):
            apply(result.job_id)
