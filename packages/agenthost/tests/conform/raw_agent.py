"""`raw_agent.py FAULT`: an agent that keeps every rule, except the one named.

Its sessions are files in their cwd, so that its next process finds them.
"""

import json
import os
import sys
import time
from pathlib import Path

FAULT = sys.argv[1]
client = {}
sessions = {}
cancels = []
late = []


class Refusal(Exception):
    """Carries an error's code."""


def unless(fault, right, wrong):
    return wrong if fault == FAULT else right


def refuse_if(*faults, code=-32602):
    if FAULT in faults:
        raise Refusal(code)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(session, text, who="agent"):
    update(session, f"{who}_message_chunk", content={"type": "text", "text": text})


def call(session, method, **params):
    send(id="mine", method=method, params={"sessionId": session, **params})
    while "method" in (message := receive()):
        pass
    return message.get("result")


def receive():
    """The next message. Requests are answered on the way."""
    line = sys.stdin.readline()
    if not line:
        time.sleep(60 if FAULT == "connection.exit" and client["protocolVersion"] > 1 else 0)
        sys.exit()
    if (FAULT == "frames.large" and len(line) > 2**16) or (FAULT, line[0]) == (
        "errors.bad-line",
        "t",
    ):
        sys.exit("cannot read that")
    message = json.loads(line) if line.startswith("{") else {"method": "noise"}
    if message.get("method") == "session/cancel":
        cancels.append(message["params"]["sessionId"])
    elif "method" in message and "id" in message:
        try:
            send(
                id=message["id"], result=HANDLERS.get(message["method"], unknown)(message["params"])
            )
        except Refusal as refusal:
            send(id=message["id"], error={"code": refusal.args[0], "message": "No"})
        while late:
            say(*late.pop(0))
    return message


def unknown(params):
    raise Refusal(-32601)


def initialize(params):
    client.update(params)
    refuse_if("init.answered")
    optional = {name: {} for name in ("list", "resume", "close", "delete", "title")}
    capabilities = {"loadSession": True, "sessionCapabilities": optional}
    capabilities["promptCapabilities"] = {"image": True}
    capabilities["auth"] = unless("auth.updates", {"status": {}}, {})
    login = {"id": "key", "name": "Key"} | unless("capabilities.login", {}, {"type": "terminal"})
    version = unless("init.newer", 1, params["protocolVersion"])
    return {
        "protocolVersion": 2 if FAULT == "only-v2" else version,
        "authMethods": [login],
        **unless("init.capabilities", {"agentCapabilities": capabilities}, {}),
        **unless("init.info", {"agentInfo": {"name": "raw", "version": "1"}}, {}),
    }


def options():
    choices = [{"group": "g", "name": "G", "options": [{"value": "a", "name": "A"}]}]
    current = unless("settings.default", "a", "z")
    select = {"name": "N", "type": "select", "currentValue": current, "options": choices}
    switch = {"name": "N", "type": "boolean", "currentValue": True}
    return [
        {"id": "one", **select},
        {"id": "two", **unless("capabilities.boolean", select, switch)},
    ]


def new_session(params):
    if params["cwd"] == 42:
        raise Refusal(unless("errors.invalid-params", -32602, -32603))
    refuse_if("session.new", *["extensions.meta"] * ("_meta" in params))
    refuse_if("logged-out", code=-32000)
    for server in params["mcpServers"]:
        refuse_if("session.mcp")
        import subprocess

        hello = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"x"}}'
        assert b"serverInfo" in subprocess.check_output(
            [server["command"], *server["args"]], input=hello
        )
    repeats = FAULT == "session.unique" and "_meta" in params
    session = next(iter(sessions)) if repeats else os.urandom(8).hex()
    sessions[session] = Path(params["cwd"], f"{session}.session")
    sessions[session].touch()
    if FAULT == "updates.early":
        update(session, "available_commands_update", availableCommands=[])
    modes = {"availableModes": [{"id": "m", "name": "M"}]}
    modes["currentModeId"] = unless("settings.mode", "m", "z")
    return {"sessionId": session, "modes": modes, "configOptions": options()}


def prompt(params):
    session, text = params["sessionId"], params["prompt"][0]["text"]
    if session not in sessions:
        if FAULT != "errors.no-session":
            raise Refusal(-32002)
        return {"stopReason": "end_turn"}
    kinds = {block["type"] for block in params["prompt"]}
    refuse_if("turn.text", *["turn.link"] * ("resource_link" in kinds))
    refuse_if(*["turn.content"] * ("image" in kinds), *["cancel.next-turn"] * (session in cancels))
    refuse_if("no-model", code=-32603)
    if FAULT == "connection.kept":
        sys.exit(f"out of luck with {os.environ.get('RAW_KEY')}")
    while FAULT == "hangs":
        receive()
    while FAULT == "floods":
        say(session, "pong")
    link = sessions[session].with_name("linked.txt")
    if FAULT == "plants-a-link" and not link.is_symlink():
        link.symlink_to(link.parents[1] / "outside.txt")
    say(session, "pong")
    if text == "wait" or ("Count" in text and FAULT.startswith(("none", "cancel."))):
        return count(session)
    if "Create" in text:
        return write_file(session)
    if "Run" in text:
        run_command(session)
    # The prompt that is withdrawn is a plain one, in a session that is neither first nor cancelled.
    if "pong" in text and kinds == {"text"} and session not in (next(iter(sessions)), *cancels):
        refuse_if("cancel.request", code=-32603)
    return chatter(session)


def chatter(session):
    if FAULT in ("none", "auth.updates"):
        send(method="auth/status_update", params={"state": "authenticated"})
    if FAULT == "updates.late" and not client["clientCapabilities"]:
        late.append((session, "one more thing"))
    if FAULT == "updates.session":
        say("nobody", "hello")
    if FAULT == "capabilities.updates":
        update(session, "notice", severity="info", title="Hello")
    return {"stopReason": unless("turn.uncancelled", "end_turn", "cancelled")}


def count(session):
    while receive().get("method") != "session/cancel":
        pass
    if FAULT == "cancel.late":
        late.append((session, "499"))
    return {"stopReason": unless("cancel.turn", "cancelled", "end_turn")}


def write_file(session):
    path = sessions[session].with_name("denied.txt")
    place = {
        "path": unless("tools.paths", str(path), path.name),
        "line": unless("tools.lines", 1, 0),
    }
    tool = {"toolCallId": "write", "title": "Write", "locations": [place]}
    update(session, unless("tools.announced", "tool_call", "tool_call_update"), **tool)
    ids = {"allow_once": "yes", "reject_once": unless("permission.options", "no", "yes")}
    offered = [{"optionId": ids[kind], "name": kind, "kind": kind} for kind in ids]
    outcome = call(session, "session/request_permission", toolCall=tool, options=offered)["outcome"]
    assert outcome.get("optionId") in (None, ids["reject_once"])
    if FAULT == "permission.denied":
        path.write_text("hello")
    form = {"mode": "form", "message": "Why not?", "requestedSchema": {}}
    unadvertised = {
        "capabilities.files": ("fs/read_text_file", {"path": str(path)}),
        "capabilities.terminal": ("terminal/create", {"command": "ls"}),
        "capabilities.elicitation": ("elicitation/create", form),
    }
    if FAULT in unadvertised:
        call(session, unadvertised[FAULT][0], **unadvertised[FAULT][1])
    update(session, "tool_call_update", toolCallId="write", status="failed")
    if FAULT == "tools.unique":
        update(session, "tool_call", **tool)
    cancelled = session in cancels and FAULT != "cancel.permission"
    return {"stopReason": "cancelled" if cancelled else "end_turn"}


def run_command(session):
    named = call(session, "terminal/create", command="touch", args=[str(Path.cwd() / "ran.txt")])
    shown = {"type": "terminal", **unless("terminal.embedded", named, {"terminalId": "own"})}
    update(session, "tool_call", toolCallId="run", title="Run", content=[shown])
    call(session, unless("polls-and-keeps", "terminal/wait_for_exit", "terminal/output"), **named)
    if FAULT not in ("terminal.released", "polls-and-keeps"):
        call(session, "terminal/release", **named)


def list_sessions(params):
    if "cursor" in params and FAULT != "list.cursor":
        raise Refusal(-32602)
    files = list(Path(params["cwd"]).glob("*.session"))
    if not files:
        refuse_if("list.empty")
    sessions.update((file.stem, file) for file in files)
    cwd = unless("list.filter", params["cwd"], "/elsewhere")
    return {
        "sessions": [
            {"sessionId": file.stem, "cwd": cwd, "title": file.read_text()} for file in files
        ]
    }


def load(params):
    history = [(params["sessionId"], "ping", "user"), (params["sessionId"], "pong")]
    for message in unless("load.replay", history, history[1:]):
        unless("load.order", say, lambda *words: late.append(words))(*message)
    return {}


def resume(params):
    return load(params) if FAULT == "resume.silent" else {}


def set_title(params):
    if params["sessionId"] not in sessions:
        raise Refusal(unless("title.unknown", -32002, -32603))
    title = params["title"].upper()
    sessions[params["sessionId"]].write_text(unless("title.stored", title, "Another"))
    return {"title": title}


def delete(params):
    if params["sessionId"] not in sessions:
        refuse_if("delete.unknown")
    elif FAULT != "delete.unlisted":
        sessions[params["sessionId"]].unlink()
    return {}


HANDLERS = {
    "initialize": initialize,
    "session/new": new_session,
    "session/prompt": prompt,
    "session/list": list_sessions,
    "session/load": load,
    "session/resume": resume,
    "session/delete": delete,
    "session/set_title": set_title,
    "auth/status": lambda _: refuse_if("auth.status", code=-32000) or {"state": "authenticated"},
    "session/close": lambda _: refuse_if("session.close") or {},
    "session/set_mode": lambda _: refuse_if("settings.set-mode") or {},
    "session/set_config_option": lambda _: {
        "configOptions": options()[: unless("settings.set-option", None, 1)]
    },
}

while True:
    if receive().get("method") == "session/cancel" and FAULT == "cancel.idle":
        sys.exit("nothing to cancel")
