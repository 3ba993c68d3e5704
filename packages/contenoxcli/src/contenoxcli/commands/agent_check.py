"""`contenox agent check`: does this agent answer?"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import typer

from agenthost import Connection, Policy, Result
from agenthost.toolkit import CHAIN_PROFILE, Control, Job, Options, events
from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.commands.one_job import JobCommand, run_one_job
from contenoxcli.commands.options import PromptWords
from contenoxcli.terminal.logins import accounts_in_use, describe_login
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.sinks import JsonSink, TextSink
from contenoxcli.terminal.stdin import from_words
from contenoxcli.terminal.text import note, one_line
from libacp import encode

SECONDS = 120
_WORD = "ready"
DEFAULT_PROMPT = f"This is a connection check. Reply with the one word {_WORD!r}, and use no tools."


class CheckCommand(JobCommand):
    only = ("timeout", "sandbox")
    helps = (("timeout", f"Give up after this long. Default: {SECONDS} s."),)


COMMAND_CLASS = CheckCommand


def check(
    ctx: typer.Context,
    name: AgentName,
    words: PromptWords = None,
    json_: AsJson = False,
) -> None:
    """Test that an agent answers, and report what it can do. Every action is denied.

    \b
    Examples:
      contenox agent check claude
      contenox agent check claude "which model are you?" --timeout 30 --json
    """
    check_agent(name, words, ctx.meta["options"], json_=json_)


def check_agent(
    name: str, words: list[str] | None = None, given: Options | None = None, *, json_: bool = False
) -> None:
    options = given or Options()

    async def make_job() -> Job:
        prompt = from_words(words) or DEFAULT_PROMPT
        job = Job(name, prompt, replace(options, no_history=True), policy=Policy.deny_all())
        return replace(
            job, must_speak=True, checks_login=True, compares_files=False, has_task=bool(words)
        )

    sink, control = (
        (JsonSink if json_ else TextSink)(may_ask=False),
        Control(options.timeout or SECONDS),
    )
    result, conversation = run_one_job(name, make_job, sink, control)
    if result.error and result.error.kind == "empty_turn":
        result = replace(result, error=replace(result.error, kind="check_failed"))
    conn, session = (conversation.conn, conversation.session) if conversation else (None, None)
    commands = [command.name for command in session.commands] if session else []
    asks, why = conversation.asks_first() if conversation and session else (None, "")
    login = conversation.login_status if conversation else None
    details = {
        "agent_info": encode(conn.info) if conn and conn.info else None,
        "capabilities": encode(conn.capabilities) if conn else None,
        "commands": commands,
        "profile": conn.profile if conn else None,
        "asks_first": asks,
        "login": login and {"state": login.state, "accounts": accounts_in_use(login)},
    }
    # Some agents pass on their model's error as if it were the reply, so look for the word that we
    # asked for. A chain is exempt, since it may not call a model at all.
    asked_for_the_word = result.ok and not words and details["profile"] != CHAIN_PROFILE
    said = sink.opening if isinstance(sink, TextSink) else result.text
    if asked_for_the_word and not re.search(rf"(?i)\b{_WORD}\b", said):
        sink.note(
            events.Notice(
                f"{name} was asked for the word {_WORD!r}, and said something else; "
                f"if that is an error message, its model does not work"
            )
        )
    failure = sink.finish(result.as_json() | details, result.error, control.deadline)
    reader_left = failure is not None and failure.kind == "output_closed"
    if conn and result.stop_reason and not (json_ or reader_left):
        _report(conn, commands, result, why, describe_login(login) if login else None)
    if failure:
        fail_with(failure)


def _report(
    conn: Connection, commands: list[str], result: Result, asks_first: str, login: str | None
) -> None:
    facts = {
        "agent": f"{conn.info.name} {conn.info.version}" if conn.info else "gave no name",
        "profile": conn.profile,
        **({"login": login} if login else {}),
        "model": result.model or "not told",
        "asks first": asks_first,
        "capabilities": ", ".join(_advertised(encode(conn.capabilities))),
        "commands": " ".join(f"/{name}" for name in commands),
        "stop reason": result.stop_reason,
    }
    lines = [f"{label + ':':14}{one_line(fact or 'none', 2000)}" for label, fact in facts.items()]
    note("\n".join(["", *lines]))


def _advertised(capabilities: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the names of the enabled capabilities. A nested empty object means enabled."""
    for key, value in capabilities.items():
        if key != "_meta" and (value is True or (prefix and value == {})):
            yield prefix + key
        elif key != "_meta" and isinstance(value, dict):
            yield from _advertised(value, f"{prefix}{key.removesuffix('Capabilities')}.")
