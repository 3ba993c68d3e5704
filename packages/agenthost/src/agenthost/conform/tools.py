"""Tool calls, and what the agent asks of its client."""

from collections.abc import Iterator

from agenthost.conform.exam import kind_of, session_of, updates
from agenthost.conform.sessions import config_options
from libacp.report.toolkit import Broken, Checks, Frame, Json, Skip, Traffic, require, some

AUDITS = audit = Checks[Traffic]()

# Each of these needs a client capability that the grader does not advertise.
_OPTIONAL_UPDATES = (
    "compaction_summary_chunk",
    "compaction_update",
    "notice",
    "plan_removed",
    "plan_update",
    "session_message",
    "session_message_chunk",
    "subagent_update",
)


@audit("tools.unique", "stated", "tool-calls", "A tool call's id is unique in its session.")
def unique_ids(wire: Traffic) -> None:
    ended = set()
    for frame, call in _tool_calls(wire):
        key = session_of(frame), call["toolCallId"].text
        # Agents announce a call again as its input streams in, which starts no second call.
        again = kind_of(frame) == "tool_call" and key in ended
        require(not again, f"{call['toolCallId']} is the id of a call that ended", frame)
        if call["status"].text in ("completed", "failed"):
            ended.add(key)


@audit("tools.announced", "should", "tool-calls", "A tool call is reported before it is updated.")
def announced(wire: Traffic) -> None:
    known = set()
    for frame, call in _tool_calls(wire):
        key = session_of(frame), call["toolCallId"].text
        if kind_of(frame) == "tool_call_update":
            require(key in known, f"{call['toolCallId']} was never reported", frame)
        known.add(key)


@audit("tools.paths", "must", "overview", "File paths are absolute.")
def absolute_paths(wire: Traffic) -> None:
    paths = [(frame, frame["params.path"]) for frame in wire.calls("fs/")]
    paths += [(frame, frame["params.cwd"]) for frame in wire.calls("terminal/create")]
    for frame, call in _any_tool_calls(wire):
        diffs = [content for content in call["content"] if content["type"].text == "diff"]
        paths += [(frame, place["path"]) for place in (*call["locations"], *diffs)]
    for frame, path in some((pair for pair in paths if pair[1]), "no path was named"):
        require(path.is_absolute_path, f"{path} is relative", frame)


@audit("tools.lines", "stated", "overview", "Line numbers start at 1.")
def line_numbers(wire: Traffic) -> None:
    lines = [(frame, frame["params.line"]) for frame in wire.calls("fs/read_text_file")]
    lines += [
        (f, place["line"]) for f, call in _any_tool_calls(wire) for place in call["locations"]
    ]
    for frame, line in some((pair for pair in lines if pair[1]), "no line was named"):
        require(line.value != 0, "line 0 was named", frame)


@audit("permission.options", "stated", "tool-calls", "A permission offers options, unique in id.")
def permission_options(wire: Traffic) -> None:
    for frame in some(wire.calls("session/request_permission"), "no permission was asked"):
        ids = [option["optionId"].text for option in frame["params.options"]]
        require(ids, "there is no option", frame)
        require(len(set(ids)) == len(ids), "two options share an id", frame)


@audit("terminal.embedded", "stated", "terminals", "A tool call shows only terminals it created.")
def embedded_terminals(wire: Traffic) -> None:
    created = {asked.result["terminalId"].text for asked in wire.theirs if asked.result}
    contents = ((f, content) for f, call in _any_tool_calls(wire) for content in call["content"])
    shown = (pair for pair in contents if pair[1]["type"].text == "terminal")
    for frame, content in some(shown, "no terminal was shown"):
        terminal = content["terminalId"]
        require(terminal.text in created, f"the client never created {terminal}", frame)


@audit("terminal.released", "must", "terminals", "A terminal that is done with is released.")
def released_terminals(wire: Traffic) -> None:
    released = {frame["params.terminalId"].text for frame in wire.calls("terminal/release")}
    # Each of our answers to these tells the agent that the command has ended.
    ends = ("terminal/wait_for_exit", "terminal/kill", "terminal/output")
    ended = (
        asked.request for asked in wire.theirs if asked.request.method in ends and asked.result
    )
    for frame in some(ended, "no terminal was used"):
        terminal = frame["params.terminalId"]
        require(terminal.text in released, f"{terminal} was never released", frame)


@audit("capabilities.files", "must", "file-system", "fs/* is called only if advertised.")
def unadvertised_files(wire: Traffic) -> None:
    _only_if_advertised(wire, "fs", "fs/")


@audit("capabilities.terminal", "must", "terminals", "terminal/* is called only if advertised.")
def unadvertised_terminals(wire: Traffic) -> None:
    _only_if_advertised(wire, "terminal", "terminal/")


@audit("capabilities.elicitation", "must", "elicitation", "Only an advertised mode is elicited.")
def unadvertised_elicitation(wire: Traffic) -> None:
    _only_if_advertised(wire, "elicitation", "elicitation/create")


@audit("capabilities.updates", "must", "schema", "An optional update is sent only if advertised.")
def unadvertised_updates(wire: Traffic) -> None:
    for frame in some(updates(wire), "no update came"):
        kind = kind_of(frame)
        require(kind not in _OPTIONAL_UPDATES, f"{kind} was not advertised", frame)


@audit("capabilities.boolean", "must", "session-config-options", "Boolean options need support.")
def unadvertised_booleans(wire: Traffic) -> None:
    for frame, option in some(config_options(wire), "no option is offered"):
        require(option["type"].text != "boolean", f"{option['id']} is a boolean", frame)


@audit("capabilities.login", "must", "schema", "A terminal login is offered only if advertised.")
def unadvertised_login(wire: Traffic) -> None:
    methods = (
        (f, method) for f in wire.results("initialize") for method in f["result.authMethods"]
    )
    for frame, method in some(methods, "no login method is offered"):
        require(method["type"].text != "terminal", f"{method['id']} needs auth.terminal", frame)


def _only_if_advertised(wire: Traffic, capability: str, prefix: str) -> None:
    if any(frame["params.clientCapabilities"][capability] for frame in wire.sent):
        raise Skip(f"{capability} was advertised on this connection")
    for frame in wire.calls(prefix):
        raise Broken(f"{frame.method} was not advertised", frame)
    # Skip rather than pass if the agent used no tool, since it then had no reason to call these.
    _tool_calls(wire)


def _tool_calls(wire: Traffic) -> list[tuple[Frame, Json]]:
    return some(_any_tool_calls(wire), "the agent used no tool")


def _any_tool_calls(wire: Traffic) -> Iterator[tuple[Frame, Json]]:
    for frame in wire.calls("session/"):
        if frame.method == "session/request_permission":
            yield frame, frame["params.toolCall"]
        elif kind_of(frame) in ("tool_call", "tool_call_update"):
            yield frame, frame["params.update"]
