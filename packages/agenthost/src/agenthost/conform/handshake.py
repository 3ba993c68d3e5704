"""Checks of initialization, and of how the connection survives bad input and ends."""

import anyio

from agenthost.conform.exam import AgentExam
from libacp import PROTOCOL_VERSION
from libacp.acpexec import AgentProcess
from libacp.report.toolkit import Broken, Checks, Skip, Traffic, require, some

AUDITS = audit = Checks[Traffic]()
FIRST_PROBES = first = Checks[AgentExam]()
ROUGH_PROBES = rough = Checks[AgentExam]()
# These get a connection of their own, since the agent may switch to another protocol version.
VERSION_PROBES = version = Checks[AgentExam]()

_OTHER_VERSIONS = (0, 2)
_FUTURE_VERSION = 9999


@first("init.answered", "must", "initialization", "initialize is answered, agreeing on version 1.")
async def initialize(exam: AgentExam) -> None:
    exam.over = "initialize did not succeed"
    asked = await exam.initialize()
    require(not asked.error, f"it got the error {asked.error['message']}", asked.answer)
    chosen = asked.result["protocolVersion"]
    problem = f"the agent chose version {chosen}, and only {PROTOCOL_VERSION} can be graded"
    if chosen.value != PROTOCOL_VERSION:
        # An agent that lacks our version is right to name its own.
        raise Broken(problem, asked.answer, doubtful=chosen.value in _OTHER_VERSIONS)
    exam.over, exam.agent = None, asked.result
    exam.grading.launch = exam.grading.launch.confirmed(
        exam.agent["agentInfo.name"].text or None, exam.agent["agentInfo.version"].text
    )


@audit("init.capabilities", "should", "initialization", "The agent states its capabilities.")
def states_capabilities(wire: Traffic) -> None:
    for frame in some(wire.results("initialize"), "initialize did not succeed"):
        require(frame["result.agentCapabilities"], "agentCapabilities is missing", frame)


@audit("init.info", "should", "initialization", "The agent gives its name and version.")
def names_itself(wire: Traffic) -> None:
    for frame in some(wire.results("initialize"), "initialize did not succeed"):
        require(frame["result.agentInfo"], "agentInfo is missing", frame)


@audit("connection.kept", "must", "overview", "The agent stays to answer what it is asked.")
def stays(wire: Traffic) -> None:
    if wire.lost:
        unanswered = [asked.request for asked in wire.ours if not asked.answer]
        raise Broken(wire.lost, unanswered[-1] if unanswered else None, doubtful=wire.past_limit)
    some((asked for asked in wire.ours if asked.answer), "nothing was answered")


@rough("frames.large", "unsettled", "transports", "A message of 1 MiB is read.")
async def large_message(exam: AgentExam) -> None:
    async with exam.tolerated():
        # No pipe holds this much, so it arrives in pieces, and some end inside a character.
        await exam.ask("_contenox/large", {"padding": "✓" * (2**20 // 3)})


@rough("errors.bad-line", "unsettled", "transports", "The agent survives a non-JSON line.")
async def bad_line(exam: AgentExam) -> None:
    async with exam.tolerated():
        await exam.send(b"this line is not JSON\n")


@version("init.newer", "must", "initialization", "An unknown version gets the agent's latest.")
async def newer_version(exam: AgentExam) -> None:
    try:
        asked = await exam.initialize(_FUTURE_VERSION)
    except Skip as skip:
        raise Broken(str(exam.wire.lost), exam.wire.sent[0]) from skip
    chosen = asked.result["protocolVersion"].value
    real = isinstance(chosen, int) and PROTOCOL_VERSION <= chosen < _FUTURE_VERSION
    answer = "an error" if asked.error else f"version {asked.result['protocolVersion']}"
    require(real, f"version {_FUTURE_VERSION} was answered with {answer}", asked.answer)


@version("connection.exit", "unsettled", "transports", "The agent exits when its input ends.")
async def exits(exam: AgentExam) -> None:
    if not isinstance(exam.stream, AgentProcess):
        raise Skip("the agent is not a process of ours")
    # SIGTERM follows only after twice our wait, so an exit that we see is the agent's own.
    await exam.stream.send_eof(2 * exam.patience)
    with anyio.move_on_after(exam.patience):
        await exam.conn.wait_closed()
    require(exam.conn.close_reason, f"it still ran after {exam.patience:g} s")
