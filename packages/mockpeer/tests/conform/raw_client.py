"""`raw_client.py FAULT`: a client on its own stdio that keeps every rule, except the one named."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

FAULT = sys.argv[1]
HERE = str(Path.cwd())
writing = threading.Lock()
terminals = {}
waits = {}


class Refusal(Exception):
    """Carries an error's code."""


def unless(fault, right, wrong):
    return wrong if fault == FAULT else right


def send(*messages):
    with writing:
        lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        os.write(1, lines.encode())


def request(method, request_id=None, **params):
    return {"id": request_id or method, "method": method, "params": params}


def call(method, **params):
    send(request(method, **params))
    return serve_until(method)


def serve_until(request_id):
    for line in sys.stdin:
        message = json.loads(line)
        if "method" not in message:
            if message["id"] == request_id:
                return message.get("result")
        elif "id" not in message:
            notice(message["method"], message["params"])
        elif FAULT != "mute":
            serve(message)
    return sys.exit("the agent left")


def serve(message):
    if message["method"] == "terminal/wait_for_exit":
        waits[message["id"]] = True
        threading.Thread(target=wait_for_exit, args=[message], daemon=True).start()
        return
    if FAULT == "asks-a-person" and message["method"] in ("fs/write_text_file", "terminal/create"):
        return
    if FAULT == "stops" and message["method"] == "terminal/output":
        send({"method": "session/cancel", "params": {"sessionId": message["params"]["sessionId"]}})
        refuse(message["id"], -32603)
        return
    try:
        if message["method"] not in HANDLERS:
            raise Refusal(-32601)
        send({"id": message["id"], "result": HANDLERS[message["method"]](message["params"])})
    except Refusal as refusal:
        refuse(message["id"], *refusal.args)


def refuse(request_id, code):
    send({"id": request_id, "error": {"code": code, "message": "No"}})


def notice(method, params):
    if method == "$/cancel_request" and waits.pop(params["requestId"], None):
        refuse(params["requestId"], unless("cancel.request", -32800, -32603))
    fatal = {
        "updates.kinds": "usage_update",
        "settings.category": '"_contenox"',
        "settings.type": "_dial",
        "auth.state": "_undecided",
        "elicitation.complete": "never-asked",
    }
    if FAULT in fatal and fatal[FAULT] in json.dumps(params):
        sys.exit("cannot take that")


def permission(params):
    bare = "title" not in params["toolCall"]
    kind = params["toolCall"].get("kind")
    if (FAULT, bare) == ("permission.bare", True) or (FAULT, kind) == (
        "permission.answered",
        "read",
    ):
        raise Refusal(-32602)
    if bare:
        send({"method": "session/cancel", "params": {"sessionId": params["sessionId"]}})
        if FAULT != "cancel.permission":
            return {"outcome": {"outcome": "cancelled"}}
    choice = params["options"][unless("rejects", 0, 1)]["optionId"]
    return {
        "outcome": {"outcome": "selected", "optionId": unless("permission.option", choice, "y")}
    }


def read(params):
    if "path" not in params:
        raise Refusal(unless("errors.invalid-params", -32602, -32603))
    if FAULT == "refuses":
        raise Refusal(-32603)
    if not Path(params["path"]).exists():
        raise Refusal(unless("files.read-missing", -32002, -32603))
    lines = Path(params["path"]).read_text(encoding="utf-8").splitlines(keepends=True)
    given = tuple(key for key in ("line", "limit") if key in params)
    fault = {(): "", ("line",): "-line", ("limit",): "-limit", ("line", "limit"): "-window"}[given]
    start = params.get("line", 1) - unless(f"files.read{fault}", 1, 0)
    return {"content": "".join(lines[start:][: params.get("limit")])}


def write(params):
    path = Path(params["path"])
    if FAULT in ("capabilities.served", "refuses"):
        raise Refusal(unless("refuses", -32601, -32603))
    if FAULT == "files.create" and path.name == "new.txt":
        return {}
    if FAULT == "files.folders" and not path.parent.is_dir():
        raise Refusal(-32002)
    path.parent.mkdir(exist_ok=True)
    with path.open(unless("files.replace", "wb", "ab")) as file:
        file.write(params["content"].replace("\r\n", unless("files.exact", "\r\n", "\n")).encode())
    return {}


def create(params):
    if FAULT == "refuses":
        raise Refusal(-32603)
    command = [params["command"], *params["args"]]
    if FAULT == "terminal.arguments" and command[1].endswith(".txt"):
        command = ["cat", *params["args"][0].split()]
    env = {
        pair["name"]: pair["value"] for pair in unless("terminal.env", params.get("env", []), [])
    }
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, cwd=params["cwd"], env=os.environ | env, **pipes)
    if FAULT == "terminal.create":
        process.wait()
    terminals[str(process.pid)] = process, params.get("outputByteLimit", 10_000)
    return {"terminalId": str(process.pid)}


def terminal(params):
    if params["terminalId"] not in terminals:
        raise Refusal(-32602)
    return terminals[params["terminalId"]]


def status(process):
    if process.returncode < 0:
        return {"signal": "SIGKILL"}
    return {"exitCode": unless("terminal.exit", process.returncode, 0)}


def wait_for_exit(message):
    process, _ = terminal(message["params"])
    process.wait()
    if waits.pop(message["id"], None):
        send({"id": message["id"], "result": status(process)})


def output(params):
    process, limit = terminal(params)
    if process.returncode is None:
        early = unless("terminal.running", {}, {"exitStatus": {"exitCode": 0}})
        return {"output": "", "truncated": False, **early}
    data = process.stdout.read()
    kept = unless("terminal.limit", data[-limit:], data[:limit])
    text = kept.decode(errors=unless("terminal.boundary", "ignore", "replace"))
    return {"output": text, "truncated": len(data) > limit, "exitStatus": status(process)}


def kill(params):
    if FAULT != "terminal.kill":
        terminal(params)[0].kill()
    return {}


def release(params):
    if FAULT != "terminal.release":
        terminal(params)[0].kill()
    if FAULT != "terminal.released":
        del terminals[params["terminalId"]]
    return {}


def elicit(params):
    if params["mode"] == "form":
        content = {"colour": unless("elicitation.content", "green", "red")}
        return {"action": unless("elicitation.form", "accept", "maybe"), "content": content}
    if FAULT == "form-only":
        raise Refusal(-32602)
    if FAULT == "elicitation.consent":
        port = int(params["url"].strip("/").rpartition(":")[2])
        socket.create_connection(("127.0.0.1", port)).close()
    return {"action": "decline"}


HANDLERS = {
    "session/request_permission": permission,
    "fs/read_text_file": read,
    "fs/write_text_file": write,
    "terminal/create": create,
    "terminal/output": output,
    "terminal/kill": kill,
    "terminal/release": release,
    "elicitation/create": elicit,
}


def initialize():
    modes = {"form": {}} if FAULT in ("elicitation.mode", "form-only") else {"form": {}, "url": {}}
    files = {"readTextFile": True, "writeTextFile": True}
    capabilities = {"fs": files, "terminal": True, "elicitation": modes}
    params = unless("init.capabilities", {"clientCapabilities": capabilities}, {})
    params |= unless("init.info", {"clientInfo": {"name": "raw", "version": "1"}}, {})
    if FAULT == "init.first":
        call("session/new", cwd=HERE, mcpServers=[])
    call("initialize", protocolVersion=1, **params)
    call("auth/status")
    call("authenticate", methodId=unless("auth.method", "none", "password"))


def new_session():
    command = unless("session.mcp-command", "/bin/true", "true")
    local = {"name": "a", "command": command, "args": [], "env": []}
    remote = {"name": "b", "type": "http", "url": "http://mcp.invalid", "headers": []}
    session = call(
        "session/new",
        cwd=unless("session.cwd", HERE, "."),
        mcpServers=[unless("capabilities.mcp", local, remote)],
        additionalDirectories=unless("capabilities.folders", [], [HERE]),
    )
    named = {"sessionId": session["sessionId"]}
    call("session/set_mode", modeId=unless("settings.mode", "brisk", "wild"), **named)
    value = unless("settings.option", "brisk", "wild")
    call("session/set_config_option", configId="pace", value=value, **named)
    if FAULT == "capabilities.methods":
        call("session/list")
    if FAULT == "sets-a-title":
        call("session/set_title", title="Mine", **named)
    return named


def prompt(named):
    image = {"type": "image", "mimeType": "image/png", "data": ""}
    blocks = [unless("capabilities.content", {"type": "text", "text": "go"}, image)]
    if FAULT == "session.known":
        call("session/prompt", sessionId="made-up", prompt=blocks)
    ids = unless("turn.one-at-a-time", ["last"], ["first", "last"])
    send(*(request("session/prompt", each, prompt=blocks, **named) for each in ids))
    if FAULT != "leaves":
        serve_until("last")
    if FAULT == "none":
        call("session/prompt", prompt=blocks, **named)


initialize()
prompt(new_session())
