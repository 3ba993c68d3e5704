"""The grade of an agent or a client: a `Report` holds one `Result` for each check."""

from libacp.exports import claim_exports
from libacp.report.results import Report, Result

__all__ = ["Report", "Result"]
claim_exports(__name__)
