"""The grade of an agent or a client: a `Report` holds one `Result` for each check."""

from libacp.report.results import Report, Result

__all__ = ["Report", "Result"]
