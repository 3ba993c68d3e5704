"""Sandboxed Jinja. A value is only ever data: it is never rendered a second time."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import (
    StrictUndefined,
    Template,
    TemplateSyntaxError,
    Undefined,
    meta,
    nodes,
    pass_context,
)
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from contenoxcli.chains.errors import suggest

MAX_RENDERED_CHARACTERS = 16 * 1024 * 1024
_TOO_LONG = f"the result is longer than {MAX_RENDERED_CHARACTERS:,} characters"
# A template made only of these nodes can neither loop nor compute.
_SIMPLE = (nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.If, nodes.CondExpr)
_LOGIC = (nodes.Not, nodes.And, nodes.Or)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Refuse the two operators with which a few characters can exhaust memory."""
        if operator == "**":
            raise SecurityError("the ** operator is not available")
        for repeated, times in ((left, right), (right, left)):
            sized = isinstance(repeated, str | list | tuple) and isinstance(times, int)
            if sized and len(repeated) * times > MAX_RENDERED_CHARACTERS:
                raise SecurityError(_TOO_LONG)
        return left * right


# Jinja evaluates constant expressions such as `"a" | center(1000000000)` while it compiles, which
# happens in this process, with no limit on time or memory. Two settings prevent that: turning the
# optimizer off, and a `finalize` function that needs the runtime context.
_SANDBOX = _Sandbox(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    optimized=False,
    finalize=pass_context(lambda _, value: value),
)


@lru_cache(maxsize=1024)
def _compile(source: str) -> Template:
    return _SANDBOX.from_string(source)


def check(source: str, names: Collection[str]) -> None:
    """Raise ValueError if the template is malformed, or reads a variable not in `names`."""
    try:
        tree = _SANDBOX.parse(source)
        for setting in tree.find_all(nodes.EvalContextModifier):
            if not all(isinstance(option.value, nodes.Const) for option in setting.options):
                raise ValueError("bad template: autoescape takes only true or false")
        _compile(source)
        unknown = sorted(name for name in meta.find_undeclared_variables(tree) if name not in names)
    except TemplateSyntaxError as error:
        raise ValueError(f"bad template, at its line {error.lineno}: {error.message}") from error
    except (RecursionError, SyntaxError):
        raise ValueError("bad template: it is nested too deeply") from None
    if tree.find((nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)):  # type: ignore[arg-type]
        raise ValueError("bad template: it cannot include or import other files")
    if unknown:
        hint = suggest(unknown[0], names)
        if any(unknown[0] in name.split("-") for name in names):
            hint = "a template cannot read a task whose id has a '-'; use '_' in the id"
        raise ValueError(f"the template reads {', '.join(map(repr, unknown))}, unknown; {hint}")


@lru_cache(maxsize=1024)
def is_simple(source: str) -> bool:
    """Whether a template only inserts and tests values, and so is safe to fill in this process."""
    parts = _SANDBOX.parse(source).find_all(nodes.Node)
    return all(isinstance(part, _SIMPLE + _LOGIC) for part in parts)


def fill(source: str, values: Mapping[str, str | None]) -> str:
    """Render a template. A task that has not run has the value None, and is empty and false."""
    context = {
        name: Undefined(name=name) if text is None else text for name, text in values.items()
    }
    pieces, size = [], 0
    for piece in _compile(source).generate(context):
        size += len(piece)
        if size > MAX_RENDERED_CHARACTERS:
            raise SecurityError(_TOO_LONG)
        pieces.append(piece)
    return "".join(pieces)
