"""What the history holds of jobs, and for how long."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from agenthost import find_job, list_jobs
from agenthost.history import event_log, history
from agenthost.history.stored_result import result_in
from agenthost.jobs.conversation import Conversation
from agenthost.jobs.saved_job import record_of
from agentregistry import Registry
from agentregistry.toolkit import job_index

SAMPLES = Path(__file__).parents[1] / "samples"
CHANGES = "date +%N > a"


def files_in(state):
    names = (str(path.relative_to(state)) for path in state.rglob("*") if path.is_file())
    return [name for name in names if not name.startswith("locks/")]


def test_removing_a_folders_last_job_leaves_none_of_its_files(repo, agent, run, state):
    (repo / "a").write_text("uncommitted")
    agent.does("echo new > a")
    for result in (run(), run()):
        find_job(result.job_id).remove()
    assert [each for each in files_in(state) if "replaced/" not in each] == ["contenox.db"]


def test_with_no_history_nothing_is_saved_but_a_patch_that_would_be_lost(repo, agent, run, state):
    agent.does(CHANGES)
    for copy in (False, True):
        result = run(no_history=True, allow="edit", copy=copy, apply=copy)
        assert (result.job_id, result.changes.patch) == (None, None)
        assert result.changes.files and result.changes.applied
    assert [name for name in files_in(state) if not name.startswith("replaced/")] == ["contenox.db"]
    job = find_job(run(no_history=True, copy=True, apply=True, fails="unasked").job_id)
    assert (job.prompt, job.as_json()["text"], job.apply()) == ("", "", True)


def test_a_record_that_cannot_be_written_is_a_warning(repo, agent, run, changed, state, caplog):
    agent.does("echo new > a")
    (state / "jobs").touch()
    assert changed() == ["a"] and "not recorded" in caplog.text
    assert "no place for a copy" in run(copy=True, fails="usage").error.message


def test_events_past_the_limit_are_a_warning(agent, run, monkeypatch, caplog):
    monkeypatch.setattr(event_log, "MAX_LOG_BYTES", 500)
    agent.does([{"say": "word " * 500}])
    assert (run().text.count("word"), caplog.text.count("not recorded")) == (500, 1)


def test_pruning_spares_a_recent_patch_that_is_not_applied(repo, agent, run, monkeypatch):
    agent.does(CHANGES)
    waiting, *_ = [run(copy=copy).job_id for copy in (True, False, False)]
    monkeypatch.setenv("CONTENOX_HISTORY_BYTES", "1")
    newest = run().job_id
    assert [job.id for job in list_jobs()] == [newest, waiting]
    monkeypatch.setattr(history, "UNAPPLIED_SECONDS", 0)
    assert [run().job_id] == [job.id for job in list_jobs()]


def put_in_history(sample, job_id, folder, state):
    """Makes a sample the record of a job in the working folder, and gives the record's folder."""
    record = shutil.copytree(SAMPLES / sample, state / "jobs" / job_id)
    for file in record.glob("*.json"):
        file.write_text(file.read_text().replace('"/project', f'"{folder}'))
    with Registry.open() as registry:
        job_index(registry).add(job_id, folder)
    return record


@pytest.mark.parametrize("sample", sorted(path.name for path in SAMPLES.glob("job-v*")))
def test_each_format_of_the_record_opens(sample, folder, state):
    put_in_history(sample, "0123456789ab", folder, state)
    shown = (job := find_job("0123")).as_json()
    assert (shown["text"], shown["verify"]["exit_code"], shown["state"]) == ("Fixed.", 0, "done")
    assert (record_of(job).facts.terms.kind, record_of(job).facts.terms.root) == ("copy", folder)
    (folder / "a").write_text("old\n")
    assert job.apply() and (folder / "a").read_text() == "new\n"


def holds(found, stored):
    """Whether every stored value was read. A later release may add keys of its own."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return stored == (str(found) if isinstance(found, Path) else found)


def test_a_record_with_a_verdict_and_a_branch_opens_whole(folder, sh, state):
    """The job of this sample has mended `calc.py` and added `NEWS`. Only the latter was applied."""
    files = put_in_history("committed-job-v2", "f2ae280c8b20", folder, state)
    stored = {file.stem: json.loads(file.read_text()) for file in files.glob("*.json")}
    record = record_of(job := find_job("f2ae280c8b20"))
    assert holds(asdict(record.facts) | {"version": 2}, stored["job"])
    assert holds(asdict(record.saved_changes), stored["changes"])
    assert holds((result := result_in(record)).as_json(), stored["result"])
    assert (result.verdict, result.changes.branch) == ("verified", "fix-double")
    assert (result.text, list(result.tests.fixed)) == ("Fixed.", ["test_calc.Double.test_two"])

    sh("echo 'def double(n): return n' > calc.py; echo 'Mended double.' > NEWS")
    assert job.apply() and sh("cat calc.py") == "def double(n): return 2 * n\n"
    assert job.undo() and sh("ls; cat calc.py") == "calc.py\ndef double(n): return n\n"


def test_a_job_that_crashes_is_recorded_with_the_error_and_its_patch(repo, agent, run, monkeypatch):
    def crash(_):
        raise KeyError("lost")

    monkeypatch.setattr(Conversation, "failure_of_turn", crash)
    agent.does("echo new > a")
    with pytest.raises(KeyError):
        run(copy=True)
    shown = find_job("last").as_json()
    assert shown["error"]["kind"] == "internal_error"
    assert shown["error"]["message"].endswith("an unexpected error: KeyError: 'lost'")
    assert [file["path"] for file in shown["changes"]["files"]] == ["a"]
