"""jest, vitest and `node --test`. An id is `src/add.test.js::suite > test`.

Node loads `preloads/index.cjs` into every process. It has a hook for each of the three, and they
all write the same events, one JSON object a line.
"""

import json
import shlex
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import get_args

from agenthost.checks.runners import shims
from agenthost.checks.runners.probe import Probe
from agenthost.checks.runners.records import Record, json_object, numbered, read_records
from agenthost.checks.runs import Ending, Report, Status

# A script such as `NODE_OPTIONS=--experimental-vm-modules jest` drops our option. So a shim for
# `node` puts it back.
_PUT_BACK = """[ -n "$CONTENOX_IN_RUNNER" ] || case $NODE_OPTIONS in
*{option}*) ;;
*) export NODE_OPTIONS="${{NODE_OPTIONS:+$NODE_OPTIONS }}"{option} ;;
esac"""


def listen(probe: Probe) -> Mapping[str, str]:
    preloads = probe.scratch / "preloads"
    shutil.copytree(Path(__file__).with_name("preloads"), preloads, copy_function=shutil.copyfile)
    (probe.scratch / "node").mkdir()
    option = f"--require {json.dumps(str(preloads / 'index.cjs'), ensure_ascii=False)}"
    variables = shims.put_in_front(probe, "node", _PUT_BACK.format(option=shlex.quote(option)))
    return variables | {"NODE_OPTIONS": f"{probe.env.get('NODE_OPTIONS', '')} {option}".lstrip()}


def read(probe: Probe) -> Report | None:
    return read_records(probe.scratch / "node", probe.root, parse)


def parse(record: Record) -> Report:
    tests: list[tuple[str, Status]] = []
    errors: list[str] = []
    ending: Ending = "cut"
    relative = cache(record.relative)
    for event in map(json_object, record.lines):
        if event.get("ending") in get_args(Ending):
            ending = event["ending"]
        elif isinstance(file := event.get("file"), str):
            test = f"{relative(file)}::{event.get('name', '')}"
            if event.get("status") in get_args(Status):
                tests.append((test, event["status"]))
            else:
                errors.append(test)
    return Report(numbered(tests), errors, "stopped" if errors and ending == "complete" else ending)
