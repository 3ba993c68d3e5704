"""Lists what a release promises, one fact a line: names, signatures, commands, flags, exit codes.

The promise is what the manual shows. A name that a package exports is not promised until a page for
users has it as code. Commands, flags and libacp's generated types are shown as a whole.
"""

import ast
import dataclasses
import enum
import inspect
import re
import textwrap
from collections.abc import Container, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, Unpack, get_args, get_origin

from pydantic import BaseModel

from agenthost.policy import Verdict
from agentregistry.agents import Agents
from agentregistry.mcp_servers import McpServers
from agentregistry.sessions import Sessions
from contenox_e2e.peers import ROOT
from contenoxcli.commands.table import COMMANDS, LazyCommands
from contenoxcli.errors import EXIT_CODES
from libacp.schema.methods import BY_NAME
from libacp.wire.serving import IncomingRequest

PUBLIC_MODULES = (
    "libacp",
    "libacp.schema",
    "libacp.acpexec",
    "libacp.masking",
    "libacp.recording",
    "libacp.report",
    "agentregistry",
    "agentregistry.catalog",
    "agentregistry.importers",
    "agenthost",
    "agenthost.harness",
    "agenthost.gateway",
    "agenthost.conform",
)
# Not exported, but reached through what is.
_REACHED = {
    "libacp.current_request()": IncomingRequest,
    "agenthost.Policy.judge()": Verdict,
    "agentregistry.Registry.agents": Agents,
    "agentregistry.Registry.mcp_servers": McpServers,
    "agentregistry.Registry.sessions": Sessions,
}
# Users get these from us, so their constructors are not public.
_HANDED_OUT = {
    *("AgentProcess", "ProcessTree", "Pending", "IncomingRequest", "RemoteAgent", "RemoteClient"),
    *("Registry", "Agents", "McpServers", "Sessions", "Catalog", "Grade", "Report", "Result"),
    *("Connection", "Session", "Updates", "Turn", "ToolCall", "Terminal", "Verdict"),
    *("SavedJob", "Changes", "FileChange", "Verification"),
}
_FOR_CONTRIBUTORS = ("architecture", "contributing")
_OURS = ("libacp", "agentregistry", "agenthost")


def exports() -> Iterator[tuple[str, Any]]:
    for name in PUBLIC_MODULES:
        module = import_module(name)
        for export in sorted(module.__all__):
            yield f"{name}.{export}", getattr(module, export)


def words_of_the_manual() -> set[str]:
    """Every word that the examples have, or that the pages for users have as code."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")]
    texts = [page.read_text("utf-8") for page in pages if page.stem not in _FOR_CONTRIBUTORS]
    code = [span for text in texts for span in re.findall(r"(?s)```.*?```|`[^`]+`", text)]
    code += [example.read_text("utf-8") for example in ROOT.glob("examples/*.py")]
    return set(re.findall(r"\w+", " ".join(code)))


def shown(lines: Iterable[str], words: Container[str]) -> Iterator[str]:
    """The lines of `surface` about these words. A class keeps only the attributes among them."""
    for line in lines:
        head, _, attributes = line.partition(": ")
        *_, owner, name = ["", *_subject(line).split(".")]
        if line.startswith(("contenox ", "exit ", "libacp.schema.")):
            yield line
        elif not line.endswith((")", ") async")) and attributes:
            if (kept := [each for each in attributes.split() if each in words]) or name in words:
                yield f"{head}: {' '.join(kept)}".rstrip(": ")
        elif (owner if name == "__init__" else name) in words:
            yield line


def surface() -> Iterator[str]:
    """All that is exported, whether or not the manual shows it."""
    for name, value in exports():
        yield from _describe(name, value)
    for name, cls in _REACHED.items():
        yield from _describe(name, cls)
    methods = vars(import_module("libacp.schema.methods")).items()
    yield from (f"libacp.schema.methods.{name}" for name, m in methods if m in BY_NAME.values())
    yield from _commands("contenox", LazyCommands(COMMANDS))
    yield from (f"exit {code}: {kind}" for kind, code in EXIT_CODES.items())


def _describe(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value):
        yield name + _signature(value)
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, enum.Enum):
        yield f"{name}: {' '.join(f'{member.name}={member.value}' for member in value)}"
    else:
        yield from _describe_class(name, value)


def _describe_class(name: str, cls: type) -> Iterator[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith(_OURS)]
    bases = [base.__name__ for base in ours[1:] if not base.__name__.startswith("_")]
    attributes = dict.fromkeys(attribute for base in ours for attribute in _attributes(base))
    yield f"{name}{f' < {bases[0]}' if bases else ''}: {' '.join(attributes)}".rstrip(": ")
    if name.startswith("libacp.schema."):
        return
    # What comes from an exported base is listed there.
    exported = {value for _, value in exports() if inspect.isclass(value)} - {cls}
    own = [base for base in reversed(ours) if base not in exported]
    members = {key: member for base in own for key, member in vars(base).items()}
    for key, member in sorted(members.items()):
        function = getattr(member, "__func__", member)
        if not key.startswith("_") or (key == "__init__" and cls.__name__ not in _HANDED_OUT):
            if inspect.isfunction(function):
                yield f"{name}.{key}{_signature(function)}"
            elif isinstance(member, property):
                yield f"{name}.{key}"


def _attributes(cls: type) -> list[str]:
    if issubclass(cls, BaseModel):
        return [field for field in cls.model_fields if field != "meta"]
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif "__init__" in vars(cls):
        tree = ast.parse(textwrap.dedent(inspect.getsource(vars(cls)["__init__"])))
        stores = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        names = [node.attr for node in stores if isinstance(node.ctx, ast.Store)]
    else:
        names = list(getattr(cls, "_fields", ()))
    return [name for name in names if not name.startswith("_")]


def _signature(function: Any) -> str:
    """Without annotations, whose spelling differs between Pythons."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_plain(parameter.default))
        for parameter in _parameters_of(function)
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(parameters)) + " async" * inspect.iscoroutinefunction(function)


def _parameters_of(function: Any) -> Iterator[inspect.Parameter]:
    """`**options: Unpack[…]` stands for a keyword for each key of that `TypedDict`."""
    for parameter in inspect.signature(function).parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            for key in get_args(parameter.annotation)[0].__annotations__:
                yield inspect.Parameter(key, parameter.KEYWORD_ONLY, default=None)
        else:
            yield parameter


def _plain(default: object) -> object:
    """Defaults that all mean "not given" are spelled alike."""
    simple = isinstance(default, str | int | float | tuple | None)
    return (default or None) if simple or default is inspect.Parameter.empty else ...


def _commands(prefix: str, commands: Mapping[str, Any]) -> Iterator[str]:
    for name, command in commands.items():
        if hasattr(command, "commands"):
            yield from _commands(f"{prefix} {name}", command.commands)
            continue
        yield f"{prefix} {name}"
        if hasattr(command, "add_options"):
            command.add_options(command.rows)
        for parameter in (each for each in command.params if not each.hidden):
            is_option = parameter.opts[0].startswith("-")
            words = "/".join(parameter.opts) if is_option else parameter.metavar or parameter.name
            yield f"{prefix} {name} {words}"


def broken_promises(released: Iterable[str], current: Iterable[str]) -> list[str]:
    """The released lines that the current ones neither repeat nor merely add to."""
    now = {_subject(line): line for line in current}
    return [line for line in released if not _is_kept(line, now.get(_subject(line)))]


def _subject(line: str) -> str:
    """What a line is about. A flag or an exit code is about nothing but itself."""
    return (
        line if line.startswith(("contenox ", "exit ")) else re.split(r"\((?!\)[:.])|[: ]", line)[0]
    )


def _is_kept(old: str, new: str | None) -> bool:
    if new is None or new == old:
        return new is not None
    (old_head, _, old_names), (new_head, _, new_names) = old.partition(": "), new.partition(": ")
    if not old.endswith((")", ") async")):  # A class, with its base and its attributes.
        return old_head == new_head and set(old_names.split()) <= set(new_names.split())
    (old_call, _, old_async), (new_call, _, new_async) = old.rpartition(")"), new.rpartition(")")
    # Which keywords `**options` took was promised where they were listed, as for `run`.
    before = [p for p in old_call.partition("(")[2].split(", ") if p and not p.startswith("**")]
    after = new_call.partition("(")[2].split(", ")
    positional = before[: before.index("*")] if "*" in before else before
    return (
        old_async == new_async
        and after[: len(positional)] == positional
        and set(before) <= set(after)
        and all("=" in part or part.startswith("*") for part in set(after) - set(before))
    )


if __name__ == "__main__":
    print("\n".join(shown(surface(), words_of_the_manual())))
