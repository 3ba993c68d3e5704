"""A project and a state folder as the release with version 1 of the job record left them.

The project has an uncommitted line in `a`. Its four jobs are named here after their prompts, and
the release was killed while it applied `half`.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from agenthost import PatchError, list_jobs
from agenthost.patches.cache import key_of
from agentregistry import Registry
from agentregistry.toolkit import job_index

SAMPLE = Path(__file__).parents[1] / "samples/state-v1.tar.gz"


@pytest.fixture
def jobs(agent, folder, state, tmp_path):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path, filter="tar")
    for cache in state.glob(f"*/{key_of(Path('/project'))}"):
        cache.rename(cache.with_name(key_of(folder)))
    for file in (*state.rglob("*.json"), *state.rglob("alternates")):
        text = file.read_text().replace('"/project', f'"{folder}').replace('"/state', f'"{state}')
        file.write_text(text.replace(key_of(Path("/project")), key_of(folder)))
    facts = {
        file.parent.name: json.loads(file.read_text()) for file in state.glob("jobs/*/job.json")
    }
    with Registry.open() as registry:
        for job_id in sorted(facts, key=lambda job_id: facts[job_id]["created_at"]):
            job_index(registry).add(job_id, folder)
            job_index(registry).set_size(job_id, 1)
            if name := facts[job_id]["options"]["session"]:
                registry.sessions.create(
                    name, agent="fake", session_id="one", cwd=folder, copy=job_id
                )
    return {job.prompt: job for job in list_jobs()}


def test_its_interrupted_apply_is_put_back_or_finished(jobs, sh):
    assert sh("cat c h1") == "half\nhalf\n"
    jobs["half"].undo()
    assert sh("git status --short").split()[1::2] == ["a", "b"]
    assert jobs["half"].apply() and sh("cat c h1 h2") == "half\n" * 3


def test_its_patches_are_applied_and_undone_around_later_edits(jobs, sh):
    sh("sed -i s/^1$/one/ a")
    assert jobs["copy"].apply() and jobs["in-place"].undo()
    assert sh("sed -n '1p;10p;21p' a; cat b bin") == "one\nten\nmine\nb\n\0"
    assert jobs["copy"].undo() and sh("sed -n '1p;10p' a; ls") == "one\n10\na\nb\nc\nprivate\n"


def test_without_the_cache_its_patch_fits_only_the_files_that_it_was_made_from(jobs, sh, state):
    shutil.rmtree(state / "snapshots")
    sh("sed -i s/^1$/one/ a")
    with pytest.raises(PatchError, match="made from are gone"):
        jobs["copy"].apply()
    sh("sed -i s/^one$/1/ a")
    assert jobs["copy"].apply() and sh("sed -n 10p a") == "ten\n"


def test_its_job_is_continued(jobs, agent, changed):
    jobs["half"].undo()
    with Registry.open() as registry:
        registry.sessions.remove("s")  # This fixture has just made it, so it would be the latest.
    agent.does("grep -q ten a; echo more > d")
    assert changed(continue_=True) == ["a", "bin", "d"]


def test_its_session_goes_on_isolated_and_hides_what_it_hid(jobs, agent, changed, folder):
    agent.does("cp s t")
    assert changed(session="s") == ["s", "t"]
    [launch] = agent.launches
    assert launch.site.sealed and folder / "private" in launch.site.view.hidden
