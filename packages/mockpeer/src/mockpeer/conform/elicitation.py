"""Questions for the user: by form, and by URL."""

import select
import socket

from libacp.report.toolkit import Checks, Exchange, Skip, require, some
from libacp.schema import ErrorCode
from mockpeer.conform.exam import ClientExam, served

PROBES = probe = Checks[ClientExam]()

_COLOURS = ["green", "blue"]
_FORM = {
    "type": "object",
    "properties": {"colour": {"type": "string", "title": "Colour", "enum": _COLOURS}},
    "required": ["colour"],
}


@probe("elicitation.form", "stated", "elicitation", "A form is accepted, declined or cancelled.")
async def form_answered(exam: ClientExam) -> None:
    exam.needs("elicitation.form")
    asked = served(await _form(exam))
    action = asked.result["action"]
    require(action.text in ("accept", "decline", "cancel"), f"the action is {action}", asked.answer)


@probe("elicitation.content", "should", "elicitation", "An accepted form fits its schema.")
async def form_content(exam: ClientExam) -> None:
    exam.needs("elicitation.form")
    answers = exam.wire.results("elicitation/create")
    for frame in some((f for f in answers if f["result.action"].text == "accept"), "not accepted"):
        fits = frame["result.content.colour"].value in _COLOURS
        require(fits, f"colour is required, and one of {_COLOURS}", frame)


@probe("elicitation.consent", "must", "elicitation", "A URL is not fetched without consent.")
async def url_consent(exam: ClientExam) -> None:
    exam.needs("elicitation.url")
    asked, fetched = await _url(exam)
    if asked.result["action"].text not in ("decline", "cancel"):
        raise Skip("the URL was not declined")
    require(not fetched, "the URL was declined, yet fetched", asked.request)


@probe("elicitation.mode", "stated", "elicitation", "A mode not advertised gets error -32602.")
async def unadvertised_mode(exam: ClientExam) -> None:
    form, url = exam.advertises("elicitation.form"), exam.advertises("elicitation.url")
    if form == url:
        raise Skip("both modes are advertised" if form else "elicitation is not advertised")
    asked = (await _url(exam))[0] if form else await _form(exam)
    refused = asked.error["code"].value == ErrorCode.INVALID_PARAMS
    require(refused, f"mode {asked.request['params.mode']} got another answer", asked.answer)


@probe("elicitation.complete", "must", "elicitation", "Completion of an unknown id is ignored.")
async def unknown_completion(exam: ClientExam) -> None:
    exam.needs("elicitation.url")
    async with exam.tolerated():
        await exam.tell("elicitation/complete", {"elicitationId": "never-asked"})


async def _form(exam: ClientExam) -> Exchange:
    form = {"mode": "form", "message": "Pick either colour.", "requestedSchema": _FORM}
    return await exam.ask_person(await exam.begin("elicitation/create", **form))


async def _url(exam: ClientExam) -> tuple[Exchange, bool]:
    """Offer the URL of a port of our own on loopback, and tell whether anyone called there."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        asked = await exam.begin(
            "elicitation/create",
            mode="url",
            message="Please decline: this checks that the page is not opened unasked.",
            elicitationId="consent",
            url=f"http://127.0.0.1:{listener.getsockname()[1]}/",
        )
        await exam.ask_person(asked)
        return asked, bool(select.select([listener], [], [], 0)[0])
