"""Each check of an agent catches an agent that breaks just its rule."""

import sys
import tempfile
from pathlib import Path

import pytest

from agenthost import AgentFailed
from agenthost.conform import grade_agent
from agenthost.conform.grader import AUDITS, PROBES
from libacp.report.toolkit import FRAME_AUDITS, RPC_PROBES

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("raw_agent.py"))]

# Each fault of raw_agent.py is named after the check that must catch it.
FAILS = """
    init.answered init.newer connection.kept session.new session.unique session.mcp
    settings.set-option turn.text turn.link tools.paths terminal.released
    capabilities.files capabilities.terminal capabilities.elicitation capabilities.updates
    capabilities.boolean capabilities.login
    cancel.turn cancel.permission cancel.late cancel.request
    list.empty load.replay load.order resume.silent auth.status
""".split()  # noqa: SIM905
WARNS = """
    init.capabilities init.info connection.exit frames.large extensions.meta
    errors.bad-line errors.no-session errors.invalid-params
    settings.set-mode settings.mode settings.default
    turn.content turn.uncancelled updates.session updates.early updates.late
    tools.unique tools.announced tools.lines terminal.embedded
    permission.denied permission.options cancel.next-turn cancel.idle
    list.filter list.cursor session.close delete.unlisted delete.unknown
    auth.updates title.stored title.unknown
""".split()  # noqa: SIM905
FAULTS = dict.fromkeys(FAILS, "fail") | dict.fromkeys(WARNS, "warn")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert list(tmp_path.iterdir()) == []


def having(grade, *statuses):
    return {r.id: r.status for r in grade.report.results if r.status in statuses}


def test_no_check_lacks_a_fault():
    # libacp's own tests break the rules that both roles share.
    shared = [check.id for check in (*FRAME_AUDITS, *RPC_PROBES)]
    assert sorted(check.id for check in (*PROBES, *AUDITS)) == sorted([*FAULTS, *shared])


async def test_a_good_agent_passes():
    grade = await grade_agent([*AGENT, "none"])
    assert having(grade, "fail", "warn", "skip") == {"extensions.trace": "skip"}
    assert (grade.report.peer, grade.report.outcome) == ("raw 1", "passed")


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_check_catches_its_fault(fault):
    # One fault shows only by a wait that runs out.
    grade = await grade_agent([*AGENT, fault], timeout=2 if fault == "connection.exit" else 60)
    assert having(grade, "fail", "warn") == {fault: FAULTS[fault]}


async def test_a_terminal_that_was_only_polled_must_be_released_too():
    grade = await grade_agent([*AGENT, "polls-and-keeps"])
    assert having(grade, "fail", "warn") == {"terminal.released": "fail"}


async def test_an_agent_of_another_version_breaks_no_rule():
    grade = await grade_agent([*AGENT, "only-v2"])
    assert having(grade, "fail", "warn") == {"init.answered": "warn"}


async def test_passing_a_limit_of_ours_breaks_no_rule(monkeypatch):
    monkeypatch.setattr("libacp.report.traffic._MAX_FRAMES", 1000)
    grade = await grade_agent([*AGENT, "floods"])
    assert having(grade, "fail", "warn") == {"connection.kept": "warn"}


async def test_no_file_is_written_through_a_link_of_the_agents(tmp_path):
    assert "turn.link" in having(await grade_agent([*AGENT, "plants-a-link"]), "skip")
    assert not (tmp_path / "outside.txt").exists()


async def test_a_turn_that_is_over_before_the_cancel_is_skipped():
    assert "cancel.turn" in having(await grade_agent([*AGENT, "quick"]), "skip")


async def test_a_prompt_that_keeps_the_agent_busy_has_its_cancel_graded():
    grade = await grade_agent([*AGENT, "quick"], busy_prompt="wait")
    assert {"cancel.turn", "cancel.late", "cancel.next-turn"} <= set(having(grade, "pass"))


async def test_a_login_that_is_missing_is_no_fault():
    grade = await grade_agent([*AGENT, "logged-out"])
    assert grade.needs_login
    assert having(grade, "fail", "warn") == {}
    assert {"session.new", "turn.text"} <= set(having(grade, "skip"))


async def test_an_error_that_may_be_the_models_only_warns():
    grade = await grade_agent([*AGENT, "no-model"])
    assert having(grade, "fail", "warn") == {"turn.text": "warn"}
    assert grade.report.ungraded == 'session/prompt got the error "No"'


async def test_a_turn_that_never_ends_cannot_hang_the_run():
    grade = await grade_agent([*AGENT, "hangs"], timeout=2)
    assert having(grade, "fail", "warn") == {"turn.text": "fail"}


async def test_a_mute_agent_cannot_hang_the_run():
    grade = await grade_agent([sys.executable, "-c", "import sys; sys.stdin.read()"], timeout=0.2)
    assert having(grade, "pass", "fail", "warn") == {"init.answered": "fail"}


async def test_a_death_is_reported_with_its_last_words_but_no_secret(monkeypatch):
    monkeypatch.setenv("RAW_KEY", "not-for-reports")
    table = (await grade_agent([*AGENT, "connection.kept"])).report.table()
    assert "out of luck with ***" in table
    assert "not-for-reports" not in table


async def test_an_agent_that_cannot_start_has_no_grade():
    with pytest.raises(AgentFailed, match="could not start"):
        await grade_agent(["/no/such/agent"])
