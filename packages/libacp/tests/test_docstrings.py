"""What an editor shows for libacp's names."""

import inspect
import re
from importlib import import_module

from libacp import schema as s
from libacp.wire.serving import IncomingRequest

MODULES = ["libacp", "libacp.acpexec", "libacp.recording", "libacp.report"]


def exported_classes(name):
    module = import_module(name)
    exports = (getattr(module, export) for export in module.__all__)
    return [export for export in exports if inspect.isclass(export)]


def test_each_public_method_has_a_docstring():
    classes = [IncomingRequest, *(cls for name in MODULES for cls in exported_classes(name))]
    methods = {
        f"{base.__name__}.{name}": member
        for cls in classes
        for base in cls.__mro__
        if base.__module__.startswith("libacp")
        for name, member in vars(base).items()
        if not name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property))
    }
    assert {"Agent.prompt", "Routes.on_request", "Pending.done"} <= methods.keys()
    assert [name for name, member in methods.items() if not member.__doc__] == []


def test_each_generated_class_says_where_it_is_used_and_names_its_page():
    line = re.compile(r"[^\n]*`[^\n]+\. https://agentclientprotocol\.com/protocol/v1/[a-z-]+")
    classes = exported_classes("libacp.schema")
    assert [cls.__name__ for cls in classes if not line.fullmatch(cls.__doc__ or "")] == []
    for cls, use, page in [
        (s.PromptResponse, "The result of `session/prompt`", "prompt-turn"),
        (s.ToolCallProgress, "A kind of `SessionUpdate`", "tool-calls"),
        (s.Cost, "Used in `UsageUpdate.cost`", "prompt-turn"),
    ]:
        assert cls.__doc__ == f"{use}. https://agentclientprotocol.com/protocol/v1/{page}"
