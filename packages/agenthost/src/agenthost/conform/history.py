"""The sessions of an earlier connection: from listing and loading to deleting them."""

import uuid

from agenthost.conform.exam import AgentExam, PastTurn, kind_of, updates_since
from libacp.report.toolkit import Checks, Exchange, Frame, Skip, require, some
from libacp.schema import ErrorCode

PROBES = probe = Checks[AgentExam]()
# These run after other modules' probes, which gives a late replay time to arrive.
LATER_PROBES = later = Checks[AgentExam]()

_LATE_REPLAY_SECONDS = 0.5


@probe("list.filter", "stated", "session-list", "A list by cwd holds only that folder's sessions.")
async def list_by_folder(exam: AgentExam) -> None:
    asked = await _list(exam, cwd=str(exam.grading.folder))
    for session in some(asked.result["sessions"], "no session was listed"):
        here = session["cwd"].text.rstrip("/") == str(exam.grading.folder)
        require(here, f"one has the cwd {session['cwd']}", asked.answer)


@probe("list.empty", "must", "session-list", "A list that nothing matches is an empty array.")
async def list_nothing(exam: AgentExam) -> None:
    unused = exam.grading.folder / "unused"
    if exam.grading.folder == exam.grading.scratch:
        unused.mkdir(exist_ok=True)
    asked = await _list(exam, cwd=str(unused))
    require(asked.result["sessions"].value == [], "sessions is not []", asked.answer)


@probe("list.cursor", "should", "session-list", "An invalid cursor gets an error.")
async def invalid_cursor(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.list")
    asked = await exam.ask("session/list", {"cwd": str(exam.grading.folder), "cursor": "no cursor"})
    require(asked.error, "it got a result", asked.answer)


@probe("load.replay", "must", "session-setup", "A load replays the session's history.")
async def load(exam: AgentExam) -> None:
    exam.needs("loadSession")
    past = _past_turn(exam, "text")
    asked = exam.served(await exam.in_folder("session/load", sessionId=past.session_id))

    def missing() -> str | None:
        replayed = set(map(kind_of, updates_since(exam.wire, asked)))
        if "user_message_chunk" not in replayed:
            return "prompt"
        return "reply" if past.reply.strip() and "agent_message_chunk" not in replayed else None

    await exam.until(lambda: not missing(), _LATE_REPLAY_SECONDS)
    require(not missing(), f"the {missing()} was not replayed", asked.answer)


@probe("resume.silent", "must", "session-setup", "A resume replays nothing before its answer.")
async def resume(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.resume")
    past = _past_turn(exam, "link")
    asked = exam.served(await exam.in_folder("session/resume", sessionId=past.session_id))
    for frame in _history(exam, asked, past):
        require(not asked.open_at(frame), "history was replayed", frame)


@later("load.order", "must", "session-setup", "A load is answered after all of its replay.")
async def load_order(exam: AgentExam) -> None:
    exam.needs("loadSession")
    past = _past_turn(exam, "text")
    for asked in some((e for e in exam.wire.asked("session/load") if e.result), "nothing loaded"):
        for frame in some(_history(exam, asked, past), "nothing was replayed"):
            require(asked.open_at(frame), "history came after the answer", frame)


@later("title.stored", "stated", "session-titles", "A title that is set is the one that is listed.")
async def set_title(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.title")
    session_id = _past_turn(exam, "text").session_id
    stored = exam.served(await _set_title(exam, session_id)).result["title"]
    if exam.agent["agentCapabilities.sessionCapabilities.list"]:
        asked = await _list(exam, cwd=str(exam.grading.folder))
        for row in asked.result["sessions"]:
            differs = row["sessionId"].value == session_id and row["title"].value != stored.value
            require(not differs, f"{stored} was stored, but {row['title']} is listed", asked.answer)


@later("title.unknown", "stated", "session-titles", "Naming an unknown session gets -32002.")
async def title_of_nothing(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.title")
    asked = await _set_title(exam, str(uuid.uuid4()))
    code = asked.error["code"]
    problem = f"it got error {code}" if asked.error else "it got a result"
    require(code.value == ErrorCode.RESOURCE_NOT_FOUND, problem, asked.answer)


@later("session.close", "stated", "session-setup", "An open session can be closed.")
async def close(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.close")
    session_id = (await exam.session("equipped"))["sessionId"].text
    exam.served(await exam.ask("session/close", {"sessionId": session_id}, exam.grading.timeout))


@later("delete.unlisted", "stated", "session-delete", "A deleted session leaves the list.")
async def delete(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.delete")
    # Use a session that this connection has not opened, since the spec leaves deleting an open one
    # up to the agent.
    session_id = _past_turn(exam, "tools").session_id

    def holds_it(asked: Exchange) -> bool:
        return any(row["sessionId"].value == session_id for row in asked.result["sessions"])

    if not holds_it(await _list(exam, cwd=str(exam.grading.folder))):
        raise Skip("the session was not listed to begin with")
    exam.served(await exam.ask("session/delete", {"sessionId": session_id}, exam.grading.timeout))
    asked = await _list(exam, cwd=str(exam.grading.folder))
    require(not holds_it(asked), f"{session_id} is still listed", asked.answer)


@later("delete.unknown", "should", "session-delete", "Deleting an unknown session succeeds.")
async def delete_unknown(exam: AgentExam) -> None:
    exam.needs("sessionCapabilities.delete")
    exam.served(await exam.ask("session/delete", {"sessionId": str(uuid.uuid4())}))


async def _list(exam: AgentExam, cwd: str) -> Exchange:
    exam.needs("sessionCapabilities.list")
    return exam.served(await exam.ask("session/list", {"cwd": cwd}, exam.grading.timeout))


async def _set_title(exam: AgentExam, session_id: str) -> Exchange:
    params = {"sessionId": session_id, "title": "Conformance check"}
    return await exam.ask("session/set_title", params, exam.grading.timeout)


def _past_turn(exam: AgentExam, name: str) -> PastTurn:
    if name not in exam.grading.past_turns:
        raise Skip("no earlier turn ended, so there is no session to return to")
    return exam.grading.past_turns[name]


def _history(exam: AgentExam, asked: Exchange, past: PastTurn) -> list[Frame]:
    """The chunks since a request that replay the past turn, rather than say something new."""

    def repeats(frame: Frame) -> bool:
        text, reply = frame["params.update.content.text"].text.strip(), past.reply.strip()
        said = bool(text and reply) and (text in reply or reply in text)
        return kind_of(frame) == "user_message_chunk" or said

    chunks = updates_since(exam.wire, asked, "user_message_chunk", "agent_message_chunk")
    return [frame for frame in chunks if repeats(frame)]
