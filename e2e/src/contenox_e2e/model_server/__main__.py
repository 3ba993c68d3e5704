"""Serve a JSON array of rules until stdin ends. A line on stdin releases stalled answers.

Prints the server's URL, then each request as a line of JSON.
"""

import argparse
import json
import socket
import sys
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from . import ModelServer, Rule

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rules", type=Path)
parser.add_argument("--port", type=int, default=0)
options = parser.parse_args()

with ModelServer(
    TypeAdapter(list[Rule]).validate_json(options.rules.read_bytes()),
    listener=socket.create_server(("127.0.0.1", options.port)),
    on_request=lambda request: print(json.dumps(asdict(request)), flush=True),
) as server:
    print(server.url, flush=True)
    for _ in sys.stdin:
        server.release()
