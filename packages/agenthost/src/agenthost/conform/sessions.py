"""New sessions, their settings, and requests that name no session or make no sense."""

import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

from agenthost.conform.exam import AgentExam, updates
from agenthost.conform.turns import COMMAND_PROMPT
from libacp.report.toolkit import Broken, Checks, Frame, Json, Skip, Traffic, require, some
from libacp.schema import ErrorCode

AUDITS = audit = Checks[Traffic]()
FIRST_PROBES = first = Checks[AgentExam]()
LATER_PROBES = later = Checks[AgentExam]()
EQUIPPED_PROBES = equipped = Checks[AgentExam]()

_SETUP = ("session/new", "session/load", "session/resume")


@first("session.new", "must", "session-setup", "session/new gives a session id.")
async def new_session(exam: AgentExam) -> None:
    asked = await exam.new_session("text")
    invalid = asked.error["code"].value == ErrorCode.INVALID_PARAMS
    if invalid and (exam.grading.remote or exam.grading.scratch.name in str(asked.error.value)):
        problem = "it was refused, perhaps as the agent cannot see the scratch folder"
        raise Broken(problem, asked.answer, doubtful=True)
    require(exam.served(asked).result["sessionId"].text, "there is no sessionId", asked.answer)


@first("extensions.meta", "stated", "extensibility", "A request may carry _meta.")
async def accepts_meta(exam: AgentExam) -> None:
    await exam.session("text")
    exam.served(await exam.new_session("content", _meta={"contenox/probe": {"a": [1]}}))


@audit("session.unique", "must", "session-setup", "Each new session has an id of its own.")
def unique_ids(wire: Traffic) -> None:
    created = [frame for frame in wire.results("session/new") if frame["result.sessionId"].text]
    some(created[1:], "fewer than two sessions opened")
    seen = set()
    for frame in created:
        session_id = frame["result.sessionId"]
        require(session_id.text not in seen, f"{session_id} was given twice", frame)
        seen.add(session_id.text)


@equipped("session.mcp", "must", "session-setup", "A stdio MCP server is accepted and started.")
async def mcp_server(exam: AgentExam) -> None:
    if exam.grading.remote:
        raise Skip("a command of this machine is no use to a remote agent")
    exam.needs_turns()
    mark = exam.grading.scratch / "mcp-started"
    script = Path(__file__).with_name("mcp_server.py")
    server = {"name": "conform", "command": sys.executable, "env": []}
    servers = [{**server, "args": ["-I", "-S", str(script), str(mark)]}]
    exam.served(await exam.new_session("equipped", mcpServers=servers))
    try:
        await exam.turn("equipped", COMMAND_PROMPT)
    except Broken as broken:
        raise Broken(
            f"in the turn that followed, {broken}", broken.frame, doubtful=True
        ) from broken
    if not mark.exists():
        raise Skip("it was accepted; the agent may start it only when a model needs tools")


@later("settings.set-mode", "stated", "session-modes", "An offered mode can be set.")
async def set_mode(exam: AgentExam) -> None:
    session = await exam.session("settings")
    if not (mode := session["modes.currentModeId"].text):
        raise Skip("no modes are offered")
    params = {"sessionId": session["sessionId"].text, "modeId": mode}
    exam.served(await exam.ask("session/set_mode", params))


@later("settings.set-option", "must", "session-config-options", "Setting one option returns all.")
async def set_option(exam: AgentExam) -> None:
    session = await exam.session("settings")
    options = list(session["configOptions"])
    selects = some((o for o in options if o["type"].text == "select"), "no option is offered")
    # We set an option to its current value, so the agent has no reason to drop any other. A mode is
    # preferred, since an agent may save a model or the like as the user's default.
    option = min(selects, key=lambda select: select["category"].text != "mode")
    change = {"configId": option["id"].value, "value": option["currentValue"].value}
    params = {"sessionId": session["sessionId"].text, **change}
    asked = exam.served(await exam.ask("session/set_config_option", params))
    returned = {returned["id"].text for returned in asked.result["configOptions"]}
    for offered in options:
        require(offered["id"].text in returned, f"{offered['id']} is missing", asked.answer)


@audit("settings.mode", "stated", "session-modes", "The current mode is an available one.")
def current_mode(wire: Traffic) -> None:
    for frame in some((f for f in wire.results(*_SETUP) if f["result.modes"]), "no modes came"):
        current, modes = frame["result.modes.currentModeId"], frame["result.modes.availableModes"]
        listed = any(mode["id"].value == current.value for mode in modes)
        require(listed, f"{current} is not available", frame)


@audit("settings.default", "stated", "session-config-options", "A current value is a listed one.")
def current_values(wire: Traffic) -> None:
    selects = (pair for pair in config_options(wire) if pair[1]["type"].text == "select")
    for frame, option in some(selects, "no option is offered"):
        choices = [c for entry in option["options"] for c in (*entry["options"], entry)]
        current = option["currentValue"]
        listed = any(choice["value"].value == current.value for choice in choices)
        require(listed, f"{option['id']} is {current}, which it does not list", frame)


@later("errors.no-session", "unsettled", "prompt-turn", "A prompt to no session gets an error.")
async def unknown_session(exam: AgentExam) -> None:
    exam.needs_turns()
    params = {"sessionId": str(uuid.uuid4()), "prompt": [{"type": "text", "text": "Say nothing."}]}
    asked = await exam.ask("session/prompt", params)
    require(asked.error, "it got a result", asked.answer)


@later("errors.invalid-params", "unsettled", "schema", "Invalid params get error -32602.")
async def invalid_params(exam: AgentExam) -> None:
    await exam.session("text")
    asked = await exam.ask("session/new", {"cwd": 42, "mcpServers": []})
    refused = asked.error["code"].value == ErrorCode.INVALID_PARAMS
    require(refused, "a cwd of 42 got another answer", asked.answer)


def config_options(wire: Traffic) -> Iterator[tuple[Frame, Json]]:
    for frame in wire.results(*_SETUP, "session/set_config_option"):
        yield from ((frame, option) for option in frame["result.configOptions"])
    for frame in updates(wire, "config_option_update"):
        yield from ((frame, option) for option in frame["params.update.configOptions"])
