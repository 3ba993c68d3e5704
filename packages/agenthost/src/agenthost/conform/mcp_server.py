"""`mcp_server.py MARK`: an MCP server with no tools. It creates the file MARK at any message."""

import json
import sys
from contextlib import suppress
from pathlib import Path


def serve(mark: Path) -> None:
    for line in sys.stdin:
        request = json.loads(line)
        with suppress(OSError):  # A sandbox may forbid it.
            mark.touch()
        answer: dict[str, object]
        match request:
            case {"id": _, "method": "initialize", "params": {"protocolVersion": version}}:
                about = {"capabilities": {}, "serverInfo": {"name": "conform", "version": "1"}}
                answer = {"result": {"protocolVersion": version, **about}}
            case {"id": _, "method": "tools/list"}:
                answer = {"result": {"tools": []}}
            case {"id": _, "method": "ping"}:
                answer = {"result": {}}
            case {"id": _, "method": _}:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
            case _:
                continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
