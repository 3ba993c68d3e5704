"""An agent that starts at once. It says each word of the prompt, or at `wait` awaits a cancel."""

import json
import sys


def send(**members):
    print(json.dumps({"jsonrpc": "2.0", **members}), flush=True)


def play(params):
    for word in params["prompt"][0]["text"].split():
        if word == "wait":
            next(frame for frame in frames if frame["method"] == "session/cancel")
            return "cancelled"
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": word}}
        send(method="session/update", params={"sessionId": params["sessionId"], "update": update})
    return "end_turn"


frames = map(json.loads, sys.stdin)
for frame in frames:
    match frame["method"]:
        case "initialize":
            send(id=frame["id"], result={"protocolVersion": 1})
        case "session/new":
            send(id=frame["id"], result={"sessionId": f"session-{frame['id']}"})
        case "session/prompt":
            send(id=frame["id"], result={"stopReason": play(frame["params"])})
