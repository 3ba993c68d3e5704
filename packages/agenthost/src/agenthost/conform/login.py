"""The status of the agent's login. The grader never logs in or out."""

from agenthost.conform.exam import AgentExam
from libacp.report.toolkit import Checks, Traffic, require, some
from libacp.schema import ErrorCode

AUDITS = audit = Checks[Traffic]()
PROBES = probe = Checks[AgentExam]()


@probe("auth.status", "must", "authentication", "auth/status is answered, and needs no login.")
async def status(exam: AgentExam) -> None:
    exam.needs("auth.status")
    asked = await exam.ask("auth/status", {}, exam.grading.timeout)
    wants_login = asked.error["code"].value == ErrorCode.AUTHENTICATION_REQUIRED
    require(not wants_login, "it was refused for want of a login", asked.answer)
    exam.served(asked)


@audit("auth.updates", "stated", "authentication", "A status is sent only if it is advertised.")
def status_updates(wire: Traffic) -> None:
    frame = some(wire.calls("auth/status_update"), "no status was sent")[0]
    answers = wire.results("initialize")
    advertised = any(answer["result.agentCapabilities.auth.status"] for answer in answers)
    require(advertised, "auth.status was not advertised", frame)
