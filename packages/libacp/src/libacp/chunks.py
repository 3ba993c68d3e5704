"""Reading a run of text chunks as one, for a client that only wants the text.

Most of a chunk's cost is in building its models and passing it to the handlers, not in parsing it.
When an agent writes faster than we read, many chunks are waiting, and can share that cost.
"""

from collections.abc import Container
from typing import Any

from libacp.errors import InvalidMessage
from libacp.wire.conn import Conn
from libacp.wire.framing import parse


def take_text_that_follows(conn: Conn, apart: Container[str] = ()) -> str:
    """Inside the handler of a text chunk: consume the like chunks that are waiting right behind it.

    Returns their text. They must differ from this one in nothing else, and no handler sees them.
    The run ends before a chunk whose text is in `apart`.
    """
    lines, texts = conn._inbox.lines, []
    if not lines:
        return ""
    params = conn.notification_params
    content = {key: value for key, value in params["update"]["content"].items() if key != "text"}
    params = params | {"update": params["update"] | {"content": content}}
    without_text = {"jsonrpc": "2.0", "method": "session/update", "params": params}
    while lines:
        try:
            message: Any = parse(lines[0])
            text = message["params"]["update"]["content"].pop("text")
        except (InvalidMessage, LookupError, TypeError, AttributeError):
            break
        if message != without_text or type(text) is not str or text in apart:
            break
        texts.append(text)
        lines.popleft()
    return "".join(texts)
