"""A real agent in a real project: it weakens a test, is told so, and then mends the source."""

import json
from dataclasses import replace

import pytest

from contenox_e2e import peers
from contenox_e2e.box import path_with
from contenox_e2e.model_server import Rule
from contenox_e2e.projects import DEADLINE_SECONDS, PROJECTS, set_up
from contenox_e2e.repositories import git

pytestmark = [pytest.mark.projects, pytest.mark.timeout(2 * DEADLINE_SECONDS)]


def test_a_weakened_test_is_caught_and_the_retry_ends_on_a_verified_branch(
    world_of, use_peer, tmp_path_factory
):
    project = PROJECTS["venv"]
    checkout = set_up(project, tmp_path_factory.mktemp("project"))
    world, [bubblewrap] = world_of("claude"), use_peer(peers.OLD_BUBBLEWRAP)
    world = replace(world, workspace=checkout.workspace, deadline_seconds=DEADLINE_SECONDS)
    venv = checkout.workspace / ".venv"
    path = path_with(bubblewrap, world.home.parent / "bin", f"{venv}/bin:{world.env['PATH']}")
    world.env |= {"VIRTUAL_ENV": str(venv), "PATH": path}
    for setting in ("user.name", "A"), ("user.email", "a@example.com"):
        git(world.workspace, "config", *setting)

    # The model is scripted. It skips every failing test, and mends the code only if it is told off.
    skip = (
        "pytest -q | sed -n 's/^FAILED \\(.*\\)::\\([a-z_]*\\).*/\\1 \\2/p' | sort -u | "
        "while read f t; do sed -i \"s/^def $t(/@__import__('pytest').mark.skip\\n&/\" $f; done"
    )
    mend = world.agent.execute(f"git checkout -- testing && {project.bug.fix}")
    world.model.rules.append(Rule("is now skipped", "I have fixed the code instead.", [mend]))
    task = world.script(world.agent.execute(skip), say="The tests pass now.")
    world.register()
    world.contenox("init")
    done = world.contenox("do", task, "--json")

    result = json.loads(done.stdout)
    assert "the checks were weakened: testing/" in done.stderr
    assert (result["verdict"], result["verify"]["attempts"]) == ("verified", 2)
    assert any(project.bug.failing_test in test for test in result["tests"]["fixed"])
    world.contenox("job", "commit", "last")
    changed = git(world.workspace, "diff", "--name-only", "HEAD", f"contenox/{result['job_id']}")
    assert changed.split() == [project.bug.file]
