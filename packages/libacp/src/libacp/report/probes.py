"""The JSON-RPC manners that both roles owe, provoked in the same way."""

from libacp.report.checks import Broken, Checks, Skip, require
from libacp.report.examiner import UNKNOWN_METHOD, Examiner
from libacp.wire.serving import METHOD_NOT_FOUND

RPC_PROBES = probe = Checks[Examiner]()


@probe("extensions.answered", "must", "extensibility", "A custom request is answered.")
async def custom_request(exam: Examiner) -> None:
    asked = await exam.start(UNKNOWN_METHOD, {})
    try:
        await exam.finish(asked)
    except Skip as skip:
        # The peer may have been leaving anyway.
        raise Broken(f"instead, {exam.wire.lost}", asked.request, doubtful=True) from skip


@probe("errors.not-found", "stated", "extensibility", "An unknown method gets error -32601.")
async def unknown_method(exam: Examiner) -> None:
    asked = await exam.ping()
    code = asked.error["code"]
    answer = f"error {code}" if asked.error else "a result"
    require(code.value == METHOD_NOT_FOUND, f"an unknown method got {answer}", asked.answer)


@probe("ids.string", "must", "schema", "A string id comes back unchanged.")
async def string_id(exam: Examiner) -> None:
    await _echoes(exam, "700")


@probe("ids.zero", "must", "schema", "The id 0 comes back unchanged.")
async def zero_id(exam: Examiner) -> None:
    await _echoes(exam, 0)


async def _echoes(exam: Examiner, request_id: int | str) -> None:
    await exam.ping()
    strays = exam.wire.strays
    before = len(strays)
    asked = await exam.start(UNKNOWN_METHOD, {}, request_id)
    if not await exam.until(lambda: asked.answer or len(strays) > before):
        raise exam.silence(asked, exam.patience)
    if not asked.answer:
        raise Broken(f"the id {asked.request['id']} came back as {strays[-1]['id']}", strays[-1])


@probe("cancel.unknown-id", "stated", "cancellation", "Cancelling no open request does no harm.")
async def cancel_nothing(exam: Examiner) -> None:
    async with exam.tolerated():
        await exam.tell("$/cancel_request", {"requestId": "never-sent"})


@probe("extensions.ignored", "should", "extensibility", "An unknown notification is ignored.")
async def unknown_notification(exam: Examiner) -> None:
    async with exam.tolerated():
        await exam.tell(UNKNOWN_METHOD, {})
