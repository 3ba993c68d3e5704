"""The types of ACP v1, and its methods in `libacp.schema.methods`.

Fields have snake_case names, and `_meta` is `meta`. Each union ends in an `Unknown…` class, which
holds a variant that this version does not know. Each class is created when it is first used.
"""

from typing import TYPE_CHECKING

from libacp.exports import claim_exports
from libacp.schema import _types
from libacp.schema._types import ErrorCode as ErrorCode
from libacp.schema._types import __all__ as __all__
from libacp.wire.declarations import created

if TYPE_CHECKING:
    from libacp.schema._types import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, created(getattr(_types, name)))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


claim_exports(__name__)
