"""`raw_peer.py FAULT`: an agent that keeps the rules of every frame, except the one named."""

import json
import sys

FAULT = sys.argv[1]


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def unless(fault, right, wrong):
    return wrong if fault == FAULT else right


def speak():
    """One of each kind of frame that an agent sends unasked."""
    parent = unless("extensions.trace", f"00-{'a' * 32}-{'b' * 16}-01", "mine")
    update = {"sessionUpdate": "plan", "entries": unless("schema.params", [], None)}
    update |= unless("extensions.fields", {"_meta": {"mood": 1}}, {"mood": 1})
    params = {"sessionId": "s", "update": update, "_meta": {"traceparent": parent}}
    send(method="session/update", params=params, **unless("schema.methods", {}, {"id": 9}))
    send(method=unless("extensions.prefix", "_hello", "hello"))
    send(method="_ask", id=unless("ids.type", unless("ids.plain", 1, 1.5), True))
    ask = b'{"jsonrpc":"2.0","method":"_ask","id":%d}'
    write(ask % 2 + b"\n" + ask % unless("ids.distinct", 3, 2))
    write(b'{"jsonrpc":"2.0","method":"_%b"}' % unless("frames.utf8", b"\xc3\xa9", b"\xe9"))
    write(b'{"jsonrpc":"%b","method":"_hello"}' % unless("frames.jsonrpc", b"2.0", b"1.0"))
    if FAULT == "frames.json":
        write(b"\x1b[1mListening, with token=hunter2hunter2")
    if FAULT == "ids.answers":
        send(id=None, result={})
    while FAULT == "flood":
        send(method="_hello")


def answer(method, request_id):
    if method == "initialize":
        speak()
        send(id=request_id, result={"protocolVersion": unless("schema.results", 1, "1")})
    elif method == "logout":
        send(id=request_id, result=unless("schema.null-result", {}, None))
    elif FAULT == "leaves":
        sys.exit("no such method")
    elif FAULT != "extensions.answered":
        if FAULT == "ids.string":
            request_id = int(request_id)
        if FAULT == "ids.zero":
            request_id = request_id or None
        error = {"code": unless("errors.not-found", -32601, -32603)}
        send(id=request_id, error=error | unless("errors.shape", {"message": "Unknown"}, {}))


for line in sys.stdin:
    message = json.loads(line)
    method = message.get("method")
    if method and "id" in message:
        answer(method, message["id"])
    elif method and unless("cancel.unknown-id", None, "$") == method[0]:
        sys.exit("cannot cancel that")
    elif method and unless("extensions.ignored", None, "_") == method[0]:
        sys.exit("unknown notification")
