"""`contenox agent check`: does this agent answer?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agenthost import Connection, Failure, Policy
from agenthost.toolkit import Control, Job
from contenoxcli.commands import options as o
from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.commands.one_job import JobCommand, run_one_job
from contenoxcli.terminal.running import fail_with
from contenoxcli.terminal.sinks import JsonSink, TextSink
from contenoxcli.terminal.stdin import from_words
from contenoxcli.terminal.text import note, one_line
from libacp import encode

COMMAND_CLASS = JobCommand
DEFAULT_PROMPT = "This is a connection check. Reply with one short sentence, and use no tools."


def check(
    name: AgentName,
    words: o.PromptWords = None,
    timeout: o.Timeout = 120,
    sandbox: o.Sandbox = False,
    json_: AsJson = False,
) -> None:
    """Send one prompt, show the reply, and report what the agent can do. It is allowed nothing.

    \b
    Examples:
      contenox agent check claude
      contenox agent check claude "which model are you?" --timeout 30 --json
    """

    async def make_job() -> Job:
        prompt = from_words(words) or DEFAULT_PROMPT
        return Job(name, prompt, policy=Policy.deny_all(), sandbox=sandbox)

    sink, control = (JsonSink if json_ else TextSink)(may_ask=False), Control(timeout)
    result, conversation = run_one_job(name, make_job, sink, control)
    if result.ok and not sink.shown:
        problem = f"{name} ended its turn with nothing to show. Check its model and credentials."
        result = replace(result, error=Failure("check_failed", problem, hint=("debug_log",)))
    conn, session = (conversation.conn, conversation.session) if conversation else (None, None)
    commands = [command.name for command in session.commands] if session else []
    details = {
        "agent_info": encode(conn.info) if conn and conn.info else None,
        "capabilities": encode(conn.capabilities) if conn else None,
        "commands": commands,
        "profile": conn.profile if conn else None,
    }
    failure = sink.finish(result.as_json() | details, result.error, control.deadline)
    reader_left = failure is not None and failure.kind == "output_closed"
    if conn and result.stop_reason and not (json_ or reader_left):
        _report(conn, commands, result.stop_reason)
    if failure:
        fail_with(failure)


def _report(conn: Connection, commands: list[str], stop_reason: str) -> None:
    facts = {
        "agent": f"{conn.info.name} {conn.info.version}" if conn.info else "gave no name",
        "profile": conn.profile,
        "capabilities": ", ".join(_advertised(encode(conn.capabilities))),
        "commands": " ".join(f"/{name}" for name in commands),
        "stop reason": stop_reason,
    }
    lines = [f"{label + ':':14}{one_line(fact or 'none', 2000)}" for label, fact in facts.items()]
    note("\n".join(["", *lines]))


def _advertised(capabilities: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The capabilities that are on. Below the top level, an empty object says yes."""
    for key, value in capabilities.items():
        if key != "_meta" and (value is True or (prefix and value == {})):
            yield prefix + key
        elif key != "_meta" and isinstance(value, dict):
            yield from _advertised(value, f"{prefix}{key.removesuffix('Capabilities')}.")
