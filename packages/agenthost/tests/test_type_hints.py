"""Frameworks such as FastAPI read the annotations of the types that a program gives them."""

from inspect import isclass, isfunction
from typing import get_type_hints

import pydantic
import pytest

import agenthost
import libacp


@pytest.mark.parametrize("package", [agenthost, libacp])
def test_the_annotations_of_every_export_can_be_evaluated(package):
    # `Conn` inherits an annotation from anyio that only type checkers can read.
    exports = [getattr(package, name) for name in package.__all__ if name != "Conn"]
    hints = [get_type_hints(each) for each in exports if isclass(each) or isfunction(each)]
    assert any(hints)


def test_a_program_can_annotate_its_callbacks():
    def serve(ask: agenthost.Ask | None, elicit: agenthost.Elicit): ...

    hints = get_type_hints(serve)
    assert "libacp.schema.PermissionOption" in str(hints["ask"])
    assert "libacp.schema.FormElicitation" in str(hints["elicit"])


def test_a_result_can_be_a_field_of_a_programs_model():
    class Reply(pydantic.BaseModel):
        result: agenthost.Result

    denial = agenthost.Permission("rm a", "execute", "denied", "no")
    calls = [agenthost.ToolCall("c", "rm a")]
    reply = Reply(result=agenthost.Result("a", permissions=[denial], tool_calls=calls))
    written = reply.model_dump(mode="json")["result"]
    assert written["permissions"][0]["outcome"] == "denied"
    assert written["tool_calls"][0]["title"] == "rm a"
