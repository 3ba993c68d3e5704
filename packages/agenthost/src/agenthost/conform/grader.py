"""Runs a grading: three connections to the agent, one after the other, in one scratch folder."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio

from agenthost.conform import cancellation, handshake, history, login, sessions, tools, turns
from agenthost.conform.exam import AgentExam, Grading
from agenthost.launch.command import AgentLike
from agenthost.launch.launch import plan_launch
from agenthost.launch.running import start_agent
from libacp.report import Report
from libacp.report.toolkit import FRAME_AUDITS, RPC_PROBES, Broken, Scorecard, Skip
from libacp.toolkit import hidden_from_logs, temporary_folder

TIMEOUT_SECONDS = 60.0

# For the first connection, which advertises no capability. Probes that may crash a fragile agent
# come last.
BARE_PROBES = [
    *handshake.FIRST_PROBES,
    *login.PROBES,
    *sessions.FIRST_PROBES,
    *turns.PROBES,
    *cancellation.PROBES,
    *sessions.LATER_PROBES,
    *cancellation.LATER_PROBES,
    *RPC_PROBES,
]
# For the second, which advertises files and terminals, and returns to the first one's sessions.
EQUIPPED_PROBES = [
    *history.PROBES,
    *sessions.EQUIPPED_PROBES,
    *history.LATER_PROBES,
    *handshake.ROUGH_PROBES,
]
PROBES = [*BARE_PROBES, *EQUIPPED_PROBES, *handshake.VERSION_PROBES]
AUDITS = [
    *FRAME_AUDITS,
    *handshake.AUDITS,
    *login.AUDITS,
    *sessions.AUDITS,
    *turns.AUDITS,
    *tools.AUDITS,
    *cancellation.AUDITS,
]

_EQUIPMENT = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}


@dataclass(frozen=True)
class Grade:
    """An agent's report. If it `needs_login`, the checks of sessions or turns were skipped."""

    report: Report
    needs_login: bool


async def grade_agent(
    agent: AgentLike,
    *,
    timeout: float = TIMEOUT_SECONDS,
    busy_prompt: str | None = None,
    strict: bool = False,
) -> Grade:
    """Grade a declared agent or a command. Raises `AgentFailed` if it cannot start.

    `timeout` is how many seconds its start, a session's set-up or a turn may take. `busy_prompt`
    must keep the agent at work for a second or more, or the cancelling of a turn is not graded.
    With `strict`, the report counts a warning as a failure.
    """
    launch = plan_launch(agent, enforces=False)
    config = launch.agent.config
    # A sandbox and a gateway let an agent see the current folder, but not the temporary one.
    parent = Path.cwd() if config.url or config.sandbox else None
    scratch = temporary_folder("acp-conform-", parent)
    # An agent may repeat the secrets that it was given, in a frame or as it dies.
    with scratch as path, hidden_from_logs(launch.secrets.values):
        grading = Grading(launch, path.resolve(), timeout, busy_prompt or cancellation.BUSY_PROMPT)
        report = await _examine(grading)
    report = replace(report, ungraded=_why_ungraded(report, grading), strict=strict)
    return Grade(report, grading.needs_login)


def _why_ungraded(report: Report, grading: Grading) -> str | None:
    """Most checks need a turn that ends, on a connection that lasts."""
    results = {result.id: result for result in report.results}
    for check in ("init.answered", "connection.kept"):
        if results[check].status in ("fail", "warn"):
            return results[check].detail
    if grading.past_turns:
        return None
    opening = results["session.new"]
    return (results["turn.text"] if opening.status == "pass" else opening).detail


async def _examine(grading: Grading) -> Report:
    card = Scorecard("agent", PROBES, AUDITS)
    async with _connection(grading, {}) as bare:
        await card.probe(BARE_PROBES, bare)
    wires = [bare.wire]
    if bare.agent:
        async with _connection(grading, _EQUIPMENT) as equipped:
            with suppress(Broken, Skip):
                equipped.agent = (await equipped.initialize()).result
            if not equipped.agent:
                equipped.over = "initialize did not succeed in a second process"
            await card.probe(EQUIPPED_PROBES, equipped)
        wires.append(equipped.wire)
        async with _connection(grading, {}) as newer:
            await card.probe(handshake.VERSION_PROBES, newer)
    info = bare.agent["agentInfo"]
    name = f"{info['name'].text} {info['version'].text}".strip()
    return card.report(name, wires, "initialize did not succeed")


@asynccontextmanager
async def _connection(grading: Grading, capabilities: dict[str, Any]) -> AsyncIterator[AgentExam]:
    async with (
        start_agent(grading.launch) as running,
        AgentExam(running.stream, grading, capabilities) as exam,
    ):
        yield exam
        # Keep recording while the agent shuts down, since the audits judge those frames too.
        with anyio.move_on_after(exam.patience):
            await exam.conn.aclose()
