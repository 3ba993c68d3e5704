"""Which calls of an isolated agent need approval, when its user chose no policy."""

import pytest

from contenox_e2e.scripts import call, tool

pytestmark = pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)

OPTIONS = [{"optionId": kind, "name": "Go", "kind": kind} for kind in ("allow_once", "reject_once")]
# The agent announces an edit, and then asks under another id, with neither a kind nor a name.
EDIT = [
    tool("edit"),
    call(
        "session/request_permission",
        {
            "toolCall": {"toolCallId": "own", "title": "Edit", "rawInput": {"n": 1}},
            "options": OPTIONS,
        },
    ),
    {"say": "Done."},
]


@pytest.mark.parametrize(
    ("server", "options", "outcome"),
    [
        ([], [], "allowed"),
        ([], ["--allow-host", "a.test"], "allowed"),
        (["--", "true"], [], "allowed"),
        (["--", "true"], ["--allow-host", "a.test"], "denied"),
        (["--url", "https://mcp.test/"], [], "denied"),
    ],
    ids=str,
)
def test_a_call_with_no_name_is_suspected_only_if_a_server_can_act_outside(
    box, server, options, outcome
):
    if server:
        box.contenox("mcp", "add", "db", *server)
    result = box.job(EDIT, "--isolate", *options, mcp_servers=["db"] if server else [])
    assert [each["outcome"] for each in result["permissions"]] == [outcome]
    if outcome == "denied":
        assert (
            "it may be an MCP tool, which can act outside the isolated copy, so it needs approval, "
            "and there is no one to ask; --allow all would allow it"
        ) in result["stderr"]
