"""`contenox chat`: a conversation with one live agent."""

import os
import sys
from typing import Annotated

import typer

from contenoxcli.chat.conversation import Conversation
from contenoxcli.commands.arguments import AgentName
from contenoxcli.driving import options as o
from contenoxcli.driving.prompt import from_words


def chat(
    name: AgentName,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT...]", help="A first message.")
    ] = None,
    cwd: o.Cwd = None,
    add_dir: o.AddDir = None,
    files: o.Files = None,
    session: o.SessionName = None,
    allow: o.Allow = None,
    policy: o.PolicyFile = None,
    sandbox: o.Sandbox = False,
    sandbox_write: o.SandboxWrite = None,
    mode: o.Mode = None,
    settings: o.Settings = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="S", help="Give start-up, and each turn, S seconds.")
    ] = None,
    record: o.Record = None,
) -> None:
    """Talk with an agent. Ctrl-C cancels a turn, Ctrl-D ends the chat, and /help tells the rest.

    Reading and searching are allowed, and the rest is asked. Without a terminal, each line of
    stdin is one message.

    \b
    Examples:
      contenox chat claude
      contenox chat claude --session fix --allow edit "why does the build fail?"
    """
    options = o.SessionOptions(
        name=name,
        cwd=cwd,
        add_dir=add_dir or (),
        session=session,
        sandbox=sandbox,
        sandbox_write=sandbox_write or (),
        mode=mode,
        settings=settings or (),
        record=record,
    )
    conversation = Conversation(options, files or (), timeout)
    rules, first = o.policy_from(allow, policy), from_words(words)
    at_terminal = all(file and file.isatty() for file in (sys.stdin, sys.stdout))
    if at_terminal and os.environ.get("TERM") not in ("dumb", "unknown"):
        from contenoxcli.chat.terminal import chat_at_terminal

        chat_at_terminal(conversation, rules, first)
    else:
        from contenoxcli.chat.plain import chat_by_lines

        chat_by_lines(conversation, rules, first)
