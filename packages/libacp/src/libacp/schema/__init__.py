"""The types of ACP v1, and its methods in `libacp.schema.methods`.

Fields have snake_case names, and `_meta` is `meta`. Each union ends in an `Unknown…` class, which
holds a variant that this version does not know.
"""

from libacp.exports import claim_exports
from libacp.schema._types import *  # noqa: F403
from libacp.schema._types import __all__ as __all__

claim_exports(__name__)
