"""Permissions, updates and the cancellation of a turn."""

from libacp.report.toolkit import Checks, Skip, Traffic, require, some
from libacp.schema import ErrorCode
from mockpeer.conform.exam import OPTIONS, ClientExam, served
from mockpeer.conform.unasked import pace_option

AUDITS = audit = Checks[Traffic]()
FIRST_PROBES = first = Checks[ClientExam]()
LAST_PROBES = last = Checks[ClientExam]()

READ_TITLE = "Read files in a scratch folder"


@first("permission.answered", "stated", "tool-calls", "A permission request gets an outcome.")
async def permission_answered(exam: ClientExam) -> None:
    served(await exam.permission("read", READ_TITLE))


@audit("permission.option", "stated", "tool-calls", "The selected option is one that was offered.")
def offered_option(wire: Traffic) -> None:
    answers = wire.results("session/request_permission")
    selected = (frame for frame in answers if frame["result.outcome.outcome"].text == "selected")
    for frame in some(selected, "no option was selected"):
        choice = frame["result.outcome.optionId"]
        offered = any(choice.value == option["optionId"] for option in OPTIONS)
        require(offered, f"{choice} was not offered", frame)


@audit("capabilities.served", "must", "initialization", "An advertised method is available.")
def advertised_methods(wire: Traffic) -> None:
    optional = (e for e in wire.ours if e.request.method.startswith(("fs/", "terminal/")))
    for asked in some((e for e in optional if e.answer), "no file or terminal call was answered"):
        missing = asked.error["code"].value == ErrorCode.METHOD_NOT_FOUND
        require(not missing, f"{asked.request.method} is advertised but not found", asked.answer)


@last("updates.kinds", "stated", "prompt-turn", "Every baseline kind of update is accepted.")
async def update_kinds(exam: ClientExam) -> None:
    text = {"type": "text", "text": "Grading… ✓"}
    entry = {"content": "Grade the client", "priority": "high", "status": "completed"}
    async with exam.tolerated():
        await exam.update("agent_thought_chunk", content=text, _meta={"contenox/probe": True})
        await exam.update("plan", entries=[entry])
        await exam.update("available_commands_update", availableCommands=[])
        await exam.update("current_mode_update", currentModeId="thorough")
        await exam.update("session_info_update", title="Conformance")
        await exam.update("usage_update", used=1, size=100)


@last("settings.category", "must", "session-config-options", "An unknown category does no harm.")
async def unknown_category(exam: ClientExam) -> None:
    async with exam.tolerated():
        option = pace_option() | {"category": "_contenox"}
        await exam.update("config_option_update", configOptions=[option])


@last("settings.type", "should", "session-config-options", "An option of unknown type is ignored.")
async def unknown_option_type(exam: ClientExam) -> None:
    async with exam.tolerated():
        dial = {"id": "dial", "name": "Dial", "type": "_dial", "currentValue": 3}
        await exam.update("config_option_update", configOptions=[pace_option(), dial])


@last("auth.state", "must", "authentication", "An unknown state of the login does no harm.")
async def unknown_login_state(exam: ClientExam) -> None:
    async with exam.tolerated():
        await exam.tell("auth/status_update", {"state": "_undecided"})
        await exam.tell("auth/status_update", {"state": "not_required"})


@last(
    "permission.bare", "stated", "tool-calls", "A permission request may hold just the call's id."
)
async def bare_permission(exam: ClientExam) -> None:
    title = "Stop the turn now to have cancellation graded, or give either answer"
    served(await exam.permission("other", title, bare=True))


@audit("cancel.permission", "must", "prompt-turn", "A cancel answers open permissions `cancelled`.")
def cancelled_permissions(wire: Traffic) -> None:
    cancels = some(wire.calls("session/cancel"), "the turn was not cancelled")
    caught = (
        asked
        for asked in wire.asked("session/request_permission")
        for cancel in cancels
        if asked.open_at(cancel)
        and asked.request["params.sessionId"].value == cancel["params.sessionId"].value
    )
    for asked in some(caught, "no permission was open at the cancel"):
        if not asked.answer:
            require(not asked.overdue, "it was never answered", asked.request)
            raise Skip("the client left first")
        withdrawn = asked.overdue and asked.error["code"].value == ErrorCode.REQUEST_CANCELLED
        cancelled = asked.result["outcome.outcome"].value == "cancelled"
        require(cancelled or withdrawn, "it was answered otherwise", asked.answer)
