"""`contenox run`: one turn of real work."""

import os
from typing import Annotated

import typer

from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.driving import options as o
from contenoxcli.driving.one_turn import OneTurn, OneTurnCommand
from contenoxcli.driving.prompt import from_stdin, from_words
from contenoxcli.failure import Failure

COMMAND_CLASS = OneTurnCommand


def run(
    name: AgentName,
    words: o.PromptWords = None,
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
    timeout: o.Timeout = None,
    no_stdin: Annotated[
        bool, typer.Option("--no-stdin", help="Do not add piped stdin to the prompt.")
    ] = False,
    record: o.Record = None,
    json_: AsJson = False,
    ndjson: Annotated[bool, typer.Option("--ndjson", help="Print one JSON event a line.")] = False,
) -> None:
    """Give an agent one prompt. Its reply goes to stdout, and its work to stderr.

    Reading and searching are allowed. The rest is asked on a terminal, and denied without one.

    \b
    Examples:
      git diff | contenox run claude "review this"
      contenox run claude --allow edit,execute "make the tests pass"
      contenox run claude --session fix --json "what is left to do?"
    """

    async def prompt() -> str:
        if json_ and ndjson:
            raise Failure("usage", "--json and --ndjson exclude each other; give one")
        for path in files or ():
            if not os.access(path, os.R_OK) or path.is_dir():
                raise Failure("usage", f"cannot attach {path}: it is not a file that can be read")
        parts = [from_words(words), "" if no_stdin else await from_stdin()]
        text = "\n\n".join(part for part in parts if part.strip())
        if not text and not files:
            raise Failure("usage", "there is no prompt; give it after the name, or pipe it in")
        return text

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
    turn = OneTurn(options, "json" if json_ else "ndjson" if ndjson else "text", may_ask=True)
    turn.run(lambda: o.policy_from(allow, policy), prompt, files=files or (), timeout=timeout)
