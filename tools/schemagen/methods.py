"""The table of methods: each one's name, the side that serves it, and its types."""

import re
from collections import defaultdict

from tools.schemagen.shapes import Node

PREAMBLE = '''"""The methods of ACP v1, as `Conn` takes them."""

from __future__ import annotations

from typing import Any

from libacp.schema import _types as t
from libacp.wire.method import Notification, Request

'''


def render_methods(definitions: Node) -> str:
    types: dict[str, list[str]] = defaultdict(list)
    for name, node in definitions.items():
        if "x-method" in node:
            types[node["x-method"]].append(name)
    constants = {method: re.sub(r"\W+", "_", method).strip("_").upper() for method in sorted(types)}
    lines = []
    for method, constant in constants.items():
        names = sorted(types[method], key=lambda name: name.endswith("Response"))
        kind = "Request" if len(names) == 2 else "Notification"
        arguments = ", ".join(f"t.{name}" for name in names)
        side = definitions[names[0]]["x-side"]
        lines.append(f"{constant}: {kind}[{arguments}] = {kind}({method!r}, {side!r}, {arguments})")
    table = (
        "BY_NAME: dict[str, Request[Any, Any] | Notification[Any]] = "
        f"{{method.name: method for method in ({', '.join(constants.values())})}}"
    )
    return PREAMBLE + "\n".join(lines) + f"\n\n{table}\n"
