"""The agent that every client is measured against. It costs little: its frames are pre-encoded.

A prompt's text is `WORK COUNT`.
"""

import json
import sys
import time

out = sys.stdout.buffer


def frame(**message: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"


def update(session: str, **fields: object) -> bytes:
    return frame(method="session/update", params={"sessionId": session, "update": fields})


def chunk(session: str, text: str) -> bytes:
    content = {"type": "text", "text": text}
    return update(session, sessionUpdate="agent_message_chunk", content=content)


def play(session: str, work: str, count: int) -> None:
    if work == "paced":
        word = chunk(session, "a few words ")
        for _ in range(count):
            out.write(word)
            out.flush()
            time.sleep(0.0005)
    elif work == "big":
        head, tail = chunk(session, "@").split(b"@")
        out.writelines([head, *[b"x" * 1024] * count, tail])
    elif work == "tools":
        start = update(
            session, sessionUpdate="tool_call", toolCallId="@", title="Read", kind="read"
        )
        end = update(session, sessionUpdate="tool_call_update", toolCallId="@", status="completed")
        for number in range(count):
            out.write((start + end).replace(b"@", b"%d" % number))
    elif count:
        out.writelines([chunk(session, "x" * 1000 if work == "flood" else "a few words ")] * count)


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        result: dict[str, object] = {"protocolVersion": 1}
        if request["method"] == "session/new":
            result = {"sessionId": f"session-{request['id']}"}
        elif request["method"] == "session/prompt":
            work, count = request["params"]["prompt"][0]["text"].split()
            play(request["params"]["sessionId"], work, int(count))
            result = {"stopReason": "end_turn"}
        if "id" in request:
            out.write(frame(id=request["id"], result=result))
            out.flush()


main()
