"""What a conformance grader is made of, for either role.

A probe provokes the peer through an `Examiner`. An audit reads the `Transcript` afterwards.
Both judge raw frames, and a `Scorecard` gathers their outcomes in a `Report`.
"""

from libacp.report.audits import FRAME_AUDITS
from libacp.report.checks import Broken, Check, Checks, Skip, require, some
from libacp.report.examiner import Examiner, Scorecard
from libacp.report.probes import RPC_PROBES
from libacp.report.results import Report, Result
from libacp.report.transcript import Exchange, Frame, Json, Transcript

__all__ = [
    "FRAME_AUDITS",
    "RPC_PROBES",
    "Broken",
    "Check",
    "Checks",
    "Examiner",
    "Exchange",
    "Frame",
    "Json",
    "Report",
    "Result",
    "Scorecard",
    "Skip",
    "Transcript",
    "require",
    "some",
]
