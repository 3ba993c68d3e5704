"""A program that follows the manual of a release keeps working."""

import ast
import inspect
import json
import re
from importlib.metadata import version
from typing import get_origin

import pytest

from contenox_e2e.peers import ROOT, SAMPLES
from contenox_e2e.scripts import ask, tool
from contenox_e2e.surface import (
    PUBLIC_MODULES,
    broken_promises,
    exports,
    shown,
    surface,
    words_of_the_manual,
)

RESULT = "agent session_id stop_reason text tool_calls permissions unasked usage error"
RESULT += " messages tokens model job_id cwd seconds value changes verify blocked_hosts"
RESULT += " verdict reasons checks tests"
TOOL_CALL = "id title kind status locations content raw_input raw_output"
PERMISSION = "tool_call_id title kind outcome option_id reason"
ROW = "id name kind enabled config source registry_id registry_version created_at updated_at"
CONFIG = "transport command args env cwd url mcp_servers chain sandbox sandbox_write profile"
SAVED_SESSION = "name agent session_id cwd additional_directories created_at updated_at copy"
SOURCES = {
    ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
    for source in ROOT.glob("packages/*/src")
    for path in source.rglob("*.py")
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def assert_keys(value, *keys):
    assert set(value) == set(" ".join(keys).split())


def test_all_that_the_manual_of_a_release_showed_is_still_there():
    released = (SAMPLES / "surface-released.txt").read_text("utf-8")
    assert broken_promises(released.splitlines(), surface()) == []


def test_an_export_is_shown_in_the_manual_or_is_a_type_that_users_meet():
    words = words_of_the_manual()
    unshown = {name: value for name, value in exports() if name.rpartition(".")[2] not in words}
    needless = [
        name
        for name, value in unshown.items()
        if not (inspect.isclass(value) or get_origin(value) or name.startswith("libacp.schema."))
    ]
    assert needless == []


@pytest.mark.parametrize(
    ("line", "promised"),
    [
        ("m.seen(a)", ["m.seen(a)"]),
        ("m.unseen(seen)", []),
        ("m.seen.__init__(a)", ["m.seen.__init__(a)"]),
        ("m.seen.unseen()", []),
        ("m.C < B: seen unseen", ["m.C < B: seen"]),
        ("m.C: unseen", []),
        ("contenox run --unseen", ["contenox run --unseen"]),
    ],
)
def test_only_what_the_manual_shows_is_promised(line, promised):
    assert list(shown([line], {"seen"})) == promised


@pytest.mark.parametrize(
    ("released", "now", "kept"),
    [
        ("m.f(a, *, b=1)", "m.f(a, c=2, *, d=3, b=1)", True),
        ("m.f()", "m.f(*, a=1)", True),
        ("m.f(a)", "m.f(a, b)", False),
        ("m.f(a, b=1)", "m.f(a, c=2, b=1)", False),
        ("m.f(a, *, b=1)", "m.f(a, *, b=2)", False),
        ("m.f(a)", "m.f(a) async", False),
        ("m.f(a)", "m.g(a)", False),
        ("m.C < B: x", "m.C < B: y x", True),
        ("m.C < B", "m.C < B: x", True),
        ("m.C < B: x y", "m.C < B: x", False),
        ("m.C < B: x", "m.C: x", False),
        ("contenox run --cwd", "contenox run --cwds", False),
        ("exit 1: usage", "exit 2: usage", False),
    ],
)
def test_only_an_addition_keeps_a_promise(released, now, kept):
    assert broken_promises([released], [now]) == ([] if kept else [released])


def test_an_export_names_the_module_that_it_is_imported_from():
    misplaced = [
        name
        for name, value in exports()
        if inspect.isclass(value) or inspect.isfunction(value)
        if value.__module__ not in PUBLIC_MODULES
    ]
    assert misplaced == []


def test_only_public_modules_list_exports():
    listing = {m for m, path in SOURCES.items() if re.search(r"(?m)^__all__", path.read_text())}
    assert listing - set(PUBLIC_MODULES) == {"libacp.schema._types"}


def test_a_package_imports_only_public_names_from_another():
    public = {*PUBLIC_MODULES, *dict(exports())}
    whole = (
        "libacp.schema.methods",
        "libacp.report.toolkit",
        "libacp.toolkit",
        "agenthost.toolkit",
        "agenthost.batches.toolkit",
        "agenthost.conform.toolkit",
        "agenthost.jobs.toolkit",
        "agentregistry.toolkit",
    )
    private = [
        f"{module} imports {name}"
        for module, path in SOURCES.items()
        for name in imported_names(path)
        if (package := name.split(".")[0]) in SOURCES and package != module.split(".")[0]
        if name not in public and not name.startswith(whole)
    ]
    assert private == []


def test_the_versions_that_peers_are_told_are_those_of_the_packages(contenox, declare):
    host = {"check": "${params.clientInfo.version}", "expect": version("contenox-agenthost")}
    declare([{"say": "Yes."}], {"initialize": [host]})
    checked = json.loads(contenox("agent", "check", "mock", "--json").stdout)
    assert checked["agent_info"]["version"] == version("contenox-mockpeer")


def test_each_exported_class_and_function_has_a_docstring():
    written = [(name, value) for name, value in exports() if not name.startswith("libacp.schema.")]
    described = [
        pair for pair in written if inspect.isclass(pair[1]) or inspect.isfunction(pair[1])
    ]
    # A dataclass with none is given its signature.
    bare = [
        name
        for name, v in described
        if (v.__doc__ or v.__name__ + "(").startswith(v.__name__ + "(")
    ]
    assert described
    assert bare == []


def test_the_json_keys_of_a_turn(contenox, declare):
    usage = {"update": {"sessionUpdate": "usage_update", "used": 1, "size": 2}}
    unasked = tool("execute", "two", status="completed")
    declare([tool("edit"), ask("reject_once"), unasked, usage, {"say": "No."}, {"stop": "refusal"}])
    lines = contenox("run", "mock", "go", "--ndjson", expect=5).stdout.splitlines()
    events = {event["type"]: event for event in map(json.loads, lines)}
    assert_keys(events, "job session update permission unasked result")
    assert_keys(events["job"], "type job_id")
    assert_keys(events["session"], "type session_id")
    assert_keys(events["update"], "type session_id update")
    assert_keys(events["permission"], "type", PERMISSION)
    assert_keys(events["unasked"], "type", TOOL_CALL)
    result = events["result"]
    assert_keys(result, "type", RESULT)
    assert_keys(result["tool_calls"][0], TOOL_CALL)
    assert_keys(result["permissions"][0], PERMISSION)
    assert_keys(result["usage"], "used size cost")
    assert_keys(result["error"], "kind message agent_exit_code stderr code data")
    assert_keys(json.loads(contenox("run", "mock", "go", "--json", expect=5).stdout), RESULT)
    checked = json.loads(contenox("agent", "check", "mock", "--json", expect=5).stdout)
    assert_keys(checked, RESULT, "agent_info capabilities commands profile asks_first login")


def test_the_json_keys_of_what_is_stored(contenox, declare):
    declare([{"say": "Yes."}])
    contenox("run", "mock", "go", "--session", "talk")

    def printed(*args):
        return json.loads(contenox(*args, "--json").stdout)

    assert_keys(printed("agent", "list")[0], ROW)
    assert_keys(printed("agent", "list")[0]["config"], CONFIG)
    assert_keys(printed("agent", "show", "mock"), ROW, "profile defaults")
    contenox("mcp", "add", "tools", "--", "cat")
    assert_keys(printed("mcp", "list")[0], "name transport command args env url headers")
    assert_keys(printed("session", "list")[0], SAVED_SESSION, "state")
    session = printed("session", "show", "talk")
    assert_keys(session, SAVED_SESSION, "turns")
    assert_keys(session["turns"][0], "prompt reply stop_reason tool_calls tool_outcomes created_at")


def test_the_json_keys_of_a_grading(contenox):
    report = json.loads(contenox("agent", "conform", "--json", "--", "mockpeer").stdout)
    assert_keys(report, "version role peer counts checks")
    assert_keys(report["checks"][0], "id status detail level rule spec frame")
