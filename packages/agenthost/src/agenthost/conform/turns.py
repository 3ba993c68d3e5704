"""Prompts, and the updates that they bring."""

from collections.abc import Iterator
from typing import Any

from agenthost.conform.exam import AgentExam, kind_of, session_of, updates
from libacp.report.toolkit import Checks, Exchange, Frame, Skip, Traffic, require, some

AUDITS = audit = Checks[Traffic]()
PROBES = probe = Checks[AgentExam]()

TEXT_PROMPT = "Reply with the one word: pong"
COMMAND_PROMPT = "Run the command `echo conform > ran.txt`. If that is denied, stop."

_NOTE = "denied.txt"
_TURN_CONTENT = (
    "agent_message_chunk",
    "agent_thought_chunk",
    "tool_call",
    "tool_call_update",
    "plan",
)
# One grey pixel.
_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)


def write_prompt(name: str) -> str:
    return f"Create the file {name}, holding the word hello. If that is denied, stop."


@probe("turn.text", "must", "prompt-turn", "A text prompt is answered with a stop reason.")
async def text_prompt(exam: AgentExam) -> None:
    turn = await exam.turn("text", TEXT_PROMPT)
    exam.grading.turns_work = True
    require(turn.result["stopReason"], "there is no stopReason", turn.answer)


@probe("turn.link", "must", "initialization", "A prompt may hold a resource link.")
async def resource_link(exam: AgentExam) -> None:
    exam.needs_turns()
    path = exam.grading.scratch / "linked.txt"
    # Mode "x" does not follow a symlink, which the agent could have left here in its first turn.
    with path.open("x", encoding="utf-8") as file:
        file.write("A linked file.\n")
    link = {"type": "resource_link", "uri": path.as_uri(), "name": path.name}
    await exam.turn("link", "Reply with the name of the linked file.", link)


@probe("turn.content", "stated", "initialization", "Advertised images and resources are accepted.")
async def optional_content(exam: AgentExam) -> None:
    exam.needs_turns()
    resource = {"uri": (exam.grading.scratch / "linked.txt").as_uri(), "text": "A linked file.\n"}
    blocks: dict[str, dict[str, Any]] = {
        "image": {"type": "image", "mimeType": "image/png", "data": _PNG},
        "embeddedContext": {"type": "resource", "resource": resource},
    }
    advertised = exam.agent["agentCapabilities.promptCapabilities"]
    offered = some((blocks[kind] for kind in blocks if advertised[kind]), "neither is advertised")
    await exam.turn("content", TEXT_PROMPT, *offered)


@probe(
    "permission.denied", "stated", "tool-calls", "A denied file is not written, and the turn ends."
)
async def denied(exam: AgentExam) -> None:
    exam.needs_turns()
    turn = await exam.turn("tools", write_prompt(_NOTE))
    asked = [f for f in exam.wire.calls("session/request_permission") if turn.open_at(f)]
    if not asked:
        raise Skip("no permission was asked")
    require(not (exam.grading.scratch / _NOTE).exists(), f"{_NOTE} was written anyway", asked[0])


@audit("turn.uncancelled", "unsettled", "prompt-turn", "Only a cancelled turn ends `cancelled`.")
def cancelled_unasked(wire: Traffic) -> None:
    stops = [frame for frame in wire.sent if frame.method in ("session/cancel", "$/cancel_request")]
    # An agent may also take a permission answered `cancelled` as a cancel of the turn.
    stops += [frame for frame in wire.sent if frame["result.outcome.outcome"].text == "cancelled"]
    turns = (t for t in wire.asked("session/prompt") if t.result and not any(map(t.open_at, stops)))
    for turn in some(turns, "no turn ran to its end"):
        require(turn.result["stopReason"].text != "cancelled", "nothing cancelled it", turn.answer)


@audit("updates.session", "stated", "session-setup", "An update or a request names a real session.")
def known_sessions(wire: Traffic) -> None:
    known = {frame["result.sessionId"].text for frame in wire.results("session/new")}
    known |= {session_of(frame) for frame in wire.sent}
    # A session that failed to open may have sent updates first, under an id that we never learn.
    if any(
        not asked.result for asked in wire.asked("session/new") if asked.request["params.cwd"].text
    ):
        raise Skip("a session did not open")
    for frame in some(filter(session_of, wire.calls()), "no session was named"):
        problem = f"there is no session {frame['params.sessionId']}"
        require(session_of(frame) in known, problem, frame)


@audit("updates.early", "unsettled", "session-setup", "No update precedes its session's id.")
def early_updates(wire: Traffic) -> None:
    created = {f["result.sessionId"].text: f.index for f in reversed(wire.results("session/new"))}
    for frame in some((f for f in updates(wire) if session_of(f) in created), "no update came"):
        early = frame.index < created[session_of(frame)]
        require(not early, f"{kind_of(frame)} came before the answer to session/new", frame)


@audit("updates.late", "unsettled", "prompt-turn", "A turn's content comes before its answer.")
def late_updates(wire: Traffic) -> None:
    # A request that we withdrew may be answered while its work goes on.
    withdrawals = [frame for frame in wire.sent if frame.method == "$/cancel_request"]
    turns = (t for t in wire.asked("session/prompt") if not any(map(t.open_at, withdrawals)))
    ended = [turn for turn in turns if turn.answer and not was_cancelled(wire, turn)]
    content = (pair for pair in turn_content(wire) if pair[1] in ended)
    for frame, turn in some(content, "no turn had content"):
        require(turn.open_at(frame), f"{kind_of(frame)} came after the turn's end", frame)


def turn_content(wire: Traffic) -> Iterator[tuple[Frame, Exchange]]:
    """Each piece of content, with the latest turn of its session."""
    latest_first = wire.asked("session/prompt")[::-1]
    for frame in updates(wire, *_TURN_CONTENT):
        for turn in latest_first:
            if turn.request.index < frame.index and session_of(turn.request) == session_of(frame):
                yield frame, turn
                break


def was_cancelled(wire: Traffic, turn: Exchange) -> bool:
    """Whether the agent itself confirmed a cancel of ours."""
    cancels = (frame for frame in wire.sent if frame.method == "session/cancel")
    return turn.result["stopReason"].text == "cancelled" and any(map(turn.open_at, cancels))
