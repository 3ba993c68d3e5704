"""What our two graders are made of. It is not public, and may change in any release.

A probe provokes the peer through an `Examiner`. An audit reads the `Traffic` afterwards.
Both judge raw frames, and a `Scorecard` gathers their outcomes in a `Report`.
"""

from libacp.report.audits import FRAME_AUDITS as FRAME_AUDITS
from libacp.report.checks import Broken as Broken
from libacp.report.checks import Checks as Checks
from libacp.report.checks import Skip as Skip
from libacp.report.checks import require as require
from libacp.report.checks import some as some
from libacp.report.examiner import Examiner as Examiner
from libacp.report.junit import TestCase as TestCase
from libacp.report.junit import junit_xml as junit_xml
from libacp.report.probes import RPC_PROBES as RPC_PROBES
from libacp.report.scorecard import Scorecard as Scorecard
from libacp.report.traffic import Exchange as Exchange
from libacp.report.traffic import Frame as Frame
from libacp.report.traffic import Json as Json
from libacp.report.traffic import Traffic as Traffic
