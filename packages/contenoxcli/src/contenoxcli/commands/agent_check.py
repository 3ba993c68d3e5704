"""`contenox agent check`: does this agent answer?"""

from collections.abc import Iterator
from typing import Any

from agenthost import Policy
from contenoxcli.commands.arguments import AgentName, AsJson
from contenoxcli.driving import options as o
from contenoxcli.driving.one_turn import OneTurn, OneTurnCommand
from contenoxcli.driving.prompt import from_words
from contenoxcli.failure import Failure
from contenoxcli.render.text import note, one_line
from libacp import encode

COMMAND_CLASS = OneTurnCommand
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

    async def prompt() -> str:
        return from_words(words) or DEFAULT_PROMPT

    options = o.SessionOptions(name=name, sandbox=sandbox)
    turn = _Check(options, "json" if json_ else "text", may_ask=False)
    turn.run(Policy.deny_all, prompt, timeout=timeout)


class _Check(OneTurn):
    def verdict(self) -> Failure | None:
        if failure := super().verdict():
            return failure
        if self.reporter and self.reporter.shown:
            return None
        return Failure(
            "check_failed",
            f"{self.options.name} ended its turn with nothing to show. Check its model and "
            "credentials; CONTENOX_LOG=debug shows what it sent.",
        )

    def details(self) -> dict[str, Any]:
        conn, commands = self.conn, self.session.commands if self.session else []
        return {
            "agent_info": encode(conn.info) if conn and conn.info else None,
            "capabilities": encode(conn.capabilities) if conn else None,
            "commands": [command.name for command in commands],
            "profile": conn.profile if conn else None,
        }

    def conclude(self) -> None:
        conn, session = self.conn, self.session
        if self.form != "text" or not conn or not session or not session.turn.stop_reason:
            return
        facts = {
            "agent": f"{conn.info.name} {conn.info.version}" if conn.info else "gave no name",
            "profile": conn.profile,
            "capabilities": ", ".join(_advertised(encode(conn.capabilities))),
            "commands": " ".join(f"/{command.name}" for command in session.commands),
            "stop reason": session.turn.stop_reason,
        }
        lines = [
            f"{label + ':':14}{one_line(fact or 'none', 2000)}" for label, fact in facts.items()
        ]
        note("\n".join(["", *lines]))


def _advertised(capabilities: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The capabilities that are on. Below the top level, an empty object says yes."""
    for key, value in capabilities.items():
        if key != "_meta" and (value is True or (prefix and value == {})):
            yield prefix + key
        elif key != "_meta" and isinstance(value, dict):
            yield from _advertised(value, f"{prefix}{key.removesuffix('Capabilities')}.")
