"""What a client sends of its own accord, held against what the grader offered it."""

from typing import Any

from libacp.report.toolkit import Checks, Exchange, Frame, Json, Traffic, require, some

AUDITS = audit = Checks[Traffic]()

# The grader advertises none of these, so any use of one shows.
_OPTIONAL_METHODS = (
    "logout",
    "session/close",
    "session/delete",
    "session/list",
    "session/load",
    "session/resume",
    "session/set_title",
)
_CHOICES = ["thorough", "brisk"]
MODES = {
    "currentModeId": _CHOICES[0],
    "availableModes": [{"id": choice, "name": choice.title()} for choice in _CHOICES],
}


def pace_option(current: str = _CHOICES[0]) -> dict[str, Any]:
    """The one config option. Like the modes, it is there to be set, and changes nothing."""
    options = [{"value": choice, "name": choice.title()} for choice in _CHOICES]
    chosen = current if current in _CHOICES else _CHOICES[0]
    pace = {"id": "pace", "name": "Pace", "type": "select"}
    return {**pace, "currentValue": chosen, "options": options}


@audit("init.first", "must", "initialization", "initialize is answered before any session call.")
def initialize_first(wire: Traffic) -> None:
    first = some(wire.calls("session/"), "no session method was called")[0]
    answers = [e.answer for e in wire.theirs if e.request.method == "initialize" and e.answer]
    require(answers and answers[0].index < first.index, f"{first.method} came too early", first)


@audit("init.capabilities", "should", "initialization", "The client states its capabilities.")
def states_capabilities(wire: Traffic) -> None:
    for frame in _calls(wire, "initialize"):
        require(frame["params.clientCapabilities"], "clientCapabilities is missing", frame)


@audit("init.info", "should", "initialization", "The client gives its name and version.")
def names_itself(wire: Traffic) -> None:
    for frame in _calls(wire, "initialize"):
        require(frame["params.clientInfo"], "clientInfo is missing", frame)


@audit("auth.method", "stated", "authentication", "authenticate names an advertised method.")
def login_method(wire: Traffic) -> None:
    for frame in _calls(wire, "authenticate"):
        method = frame["params.methodId"]
        require(method.text == "none", f"{method} was not advertised", frame)


@audit("capabilities.methods", "must", "initialization", "Only advertised methods are called.")
def optional_methods(wire: Traffic) -> None:
    for frame in some(wire.calls("session/", "logout"), "no session method was called"):
        require(frame.method not in _OPTIONAL_METHODS, f"{frame.method} was not advertised", frame)


@audit("capabilities.content", "must", "prompt-turn", "A prompt holds only advertised content.")
def prompt_content(wire: Traffic) -> None:
    for frame in _calls(wire, "session/prompt"):
        for block in frame["params.prompt"]:
            optional = block["type"].text in ("image", "audio", "resource")
            require(not optional, f"content of type {block['type']} was not advertised", frame)


@audit("capabilities.mcp", "must", "session-setup", "MCP servers use an advertised transport.")
def mcp_transports(wire: Traffic) -> None:
    for frame, server in some(_mcp_servers(wire), "no MCP server was passed"):
        remote = server["type"].text in ("http", "sse")
        require(not remote, f"MCP over {server['type']} was not advertised", frame)


@audit(
    "capabilities.folders", "must", "session-setup", "Extra folders are sent only if advertised."
)
def additional_directories(wire: Traffic) -> None:
    for frame in _calls(wire, "session/new"):
        folders = list(frame["params.additionalDirectories"])
        require(not folders, "additionalDirectories was not advertised", frame)


@audit("session.cwd", "must", "session-setup", "A session's cwd is absolute.")
def absolute_cwd(wire: Traffic) -> None:
    for frame in _calls(wire, "session/new"):
        require(frame["params.cwd"].is_absolute_path, f"cwd is {frame['params.cwd']}", frame)


@audit("session.mcp-command", "stated", "session-setup", "An MCP server's command is absolute.")
def absolute_command(wire: Traffic) -> None:
    local = (pair for pair in _mcp_servers(wire) if "command" in pair[1])
    for frame, server in some(local, "no stdio MCP server was passed"):
        require(server["command"].is_absolute_path, f"the command is {server['command']}", frame)


@audit("session.known", "must", "prompt-turn", "A prompt names a session that was set up.")
def known_session(wire: Traffic) -> None:
    created = {e.result["sessionId"].text: e.answer.index for e in wire.theirs if e.answer}
    for frame in _calls(wire, "session/prompt"):
        session = frame["params.sessionId"]
        known = session.text and created.get(session.text, frame.index) < frame.index
        require(known, f"there is no session {session}", frame)


@audit("settings.mode", "stated", "session-modes", "A mode that is set was offered.")
def offered_mode(wire: Traffic) -> None:
    for frame in _calls(wire, "session/set_mode"):
        mode = frame["params.modeId"]
        require(mode.text in _CHOICES, f"the mode {mode} was not offered", frame)


@audit("settings.option", "stated", "session-config-options", "A value that is set was offered.")
def offered_value(wire: Traffic) -> None:
    for frame in _calls(wire, "session/set_config_option"):
        option, value = frame["params.configId"], frame["params.value"]
        offered = option.text == "pace" and value.text in _CHOICES
        require(offered, f"{value} was not offered for {option}", frame)


@audit("turn.one-at-a-time", "stated", "prompt-turn", "The next prompt waits for the turn to end.")
def one_turn(wire: Traffic) -> None:
    turns = [exchange for exchange in wire.theirs if exchange.request.method == "session/prompt"]
    some(turns[1:], "no second prompt arrived")
    latest: dict[str, Exchange] = {}
    for turn in turns:
        session = turn.request["params.sessionId"].text
        if session in latest:
            require(not latest[session].open_at(turn.request), "a turn was running", turn.request)
        latest[session] = turn


def _calls(wire: Traffic, method: str) -> list[Frame]:
    return some((f for f in wire.received if f.method == method), f"{method} was not called")


def _mcp_servers(wire: Traffic) -> list[tuple[Frame, Json]]:
    return [(f, server) for f in wire.calls("session/") for server in f["params.mcpServers"]]
