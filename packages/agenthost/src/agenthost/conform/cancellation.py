"""Cancelling a turn: as it streams, while it waits for a permission, and when there is none."""

import anyio

from agenthost.conform.exam import AgentExam, kind_of, updates_since
from agenthost.conform.turns import TEXT_PROMPT, turn_content, was_cancelled, write_prompt
from libacp.report.toolkit import Broken, Checks, Exchange, Skip, Traffic, require, some
from libacp.schema import ErrorCode

AUDITS = audit = Checks[Traffic]()
PROBES = probe = Checks[AgentExam]()
# These run after other modules' probes, which gives a late update time to arrive.
LATER_PROBES = later = Checks[AgentExam]()

BUSY_PROMPT = "Count from 1 to 500, one number a line. Use no tool."

# Seconds between a turn's first output and the cancel. The turn may end by itself just as the
# cancel is sent, so we try twice, with different delays, before the check fails.
_CANCEL_DELAYS = (0.25, 0.05)


@probe("cancel.turn", "must", "prompt-turn", "A cancelled turn ends with `cancelled`.")
async def cancel_turn(exam: AgentExam) -> None:
    exam.needs_turns()
    for delay in _CANCEL_DELAYS:
        turn = await _under_way(exam, delay)
        await exam.cancel(turn)
        await exam.end_turn(turn, exam.grading.timeout / 2)
        if turn.result["stopReason"].text == "cancelled":
            return
    raise _not_cancelled(turn)


@probe(
    "cancel.permission",
    "must",
    "prompt-turn",
    "A turn cancelled during a permission request ends with `cancelled`.",
)
async def cancel_at_permission(exam: AgentExam) -> None:
    exam.needs_turns()
    wire, method = exam.wire, "session/request_permission"
    some(wire.calls(method), "no permission was asked")
    await exam.session("held")
    before = len(wire.theirs)
    exam.held = held = anyio.Event()
    try:
        turn = await exam.begin_turn("held", write_prompt("cancelled.txt"))

        def waiting() -> bool:
            return any(e.request.method == method and not e.answer for e in wire.theirs[before:])

        await exam.until(lambda: turn.answer or waiting(), exam.grading.timeout)
        caught = waiting() and not turn.answer
        if not turn.answer:
            await exam.cancel(turn)
    finally:
        exam.held = None
        held.set()
    await exam.end_turn(turn, exam.grading.timeout / 2)
    if not caught:
        raise Skip("no permission was asked")
    if turn.result["stopReason"].text != "cancelled":
        raise _not_cancelled(turn)


@audit("cancel.late", "must", "prompt-turn", "A cancelled turn's updates come before its answer.")
def late_updates(wire: Traffic) -> None:
    turns = (turn for turn in wire.asked("session/prompt") if was_cancelled(wire, turn))
    cancelled = some(turns, "no turn was cancelled")
    for frame, turn in turn_content(wire):
        late = turn in cancelled and not turn.open_at(frame)
        require(not late, f"{kind_of(frame)} came after the answer", frame)


@later("cancel.request", "must", "cancellation", "A cancelled request gets a result or -32800.")
async def cancel_request(exam: AgentExam) -> None:
    exam.needs_turns()
    turn = await exam.begin_turn("withdrawn", TEXT_PROMPT)
    await exam.tell("$/cancel_request", {"requestId": turn.request["id"].value})
    code = (await exam.end_turn(turn)).error["code"]
    expected = not turn.error or code.value == ErrorCode.REQUEST_CANCELLED
    require(expected, f"it got error {code}", turn.answer)


@later("cancel.next-turn", "stated", "prompt-turn", "A session goes on after a cancelled turn.")
async def turn_after_cancel(exam: AgentExam) -> None:
    exam.needs_turns()
    session_id = (await exam.session("cancel"))["sessionId"].text
    turns = exam.wire.asked("session/prompt")
    ours = (turn for turn in turns if turn.request["params.sessionId"].text == session_id)
    some((turn for turn in ours if was_cancelled(exam.wire, turn)), "no turn was cancelled")
    await exam.turn("cancel", TEXT_PROMPT)


@later("cancel.idle", "unsettled", "prompt-turn", "Cancelling an idle session does no harm.")
async def cancel_idle(exam: AgentExam) -> None:
    # No client can avoid this case, since a cancel may cross the turn's answer on the wire.
    session_id = (await exam.session("text"))["sessionId"].text
    async with exam.tolerated():
        await exam.tell("session/cancel", {"sessionId": session_id})


async def _under_way(exam: AgentExam, delay: float) -> Exchange:
    turn = await exam.begin_turn("cancel", exam.grading.busy_prompt)
    speaks = ("agent_message_chunk", "agent_thought_chunk", "tool_call")
    # An agent that does not stream is cancelled all the same, after a short while.
    await exam.until(
        lambda: turn.answer or updates_since(exam.wire, turn, *speaks), exam.patience / 5
    )
    if await exam.until(lambda: turn.answer, delay):
        raise Skip("the turn ended before it could be cancelled; give a prompt that keeps it busy")
    return turn


def _not_cancelled(turn: Exchange) -> Broken:
    ending = "an error" if turn.error else turn.result["stopReason"]
    return Broken(f"it ended with {ending}", turn.answer)
