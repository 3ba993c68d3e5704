"""Four isolated jobs and the user's own agent share a login whose refresh tokens work once."""

import json

import pytest

from contenox_e2e import peers
from contenox_e2e.box import path_with
from contenox_e2e.marks import exhaustive
from contenox_e2e.model_server import Rule
from contenox_e2e.real_agents.subscription import LIFETIME_SECONDS, subscribed
from contenox_e2e.repositories import make_repository
from contenox_e2e.shell import DEADLINE_SECONDS

BUBBLEWRAPS = {"overlays": peers.NEW_BUBBLEWRAP, "no overlays": peers.OLD_BUBBLEWRAP}
PROMPT, REPLY = "Do the shared task.", "It is done."


@pytest.mark.parametrize(
    ("name", "bubblewrap", "expires"),
    [
        ("claude", "overlays", "before"),
        exhaustive("claude", "overlays", "during"),
        exhaustive("claude", "no overlays", "during"),
        exhaustive("codex", "no overlays", "before"),
        exhaustive("codex", "overlays", "during"),
        ("codex", "no overlays", "during"),
    ],
)
def test_one_renews_and_all_go_on(world_of, use_peer, tmp_path, name, bubblewrap, expires):
    world, [program] = world_of(name), use_peer(BUBBLEWRAPS[bubblewrap])
    world.env["PATH"] = path_with(program, tmp_path / "bin", world.env["PATH"])
    make_repository(world.workspace, {"a": "old\n"})
    task = [PROMPT, "--allow", "all", "--json", "--no-stdin"]
    batch = ["contenox", "batch", *task, "--agent", world.register(), "--attempts=4", "--isolate"]
    with subscribed(world) as vendor:
        vendor.log_in(-60 if expires == "before" else LIFETIME_SECONDS)
        # The model holds back its first answer, a command, so that all five are at work at once.
        vendor.rules.append(Rule(PROMPT, REPLY, [world.agent.execute("true")], stall=True))
        with world.started(batch) as jobs:
            if expires == "before":
                # The user's agent starts faster. Without this wait, it would always be the renewer.
                assert vendor.renewal_began.wait(DEADLINE_SECONDS)
                vendor.release()
            with world.started(["contenox", "run", name, *task]) as own:
                if expires == "during":
                    vendor.wait_for_turns(5)
                    vendor.expire()
                    vendor.release()
                outputs = [each.communicate(timeout=DEADLINE_SECONDS)[0] for each in (jobs, own)]
        results = [*json.loads(outputs[0])["jobs"], json.loads(outputs[1])]
        assert [(each["error"], REPLY in each["text"]) for each in results] == [(None, True)] * 5
        # codex renews a second time if its request for a title is refused too, even when alone.
        renewals = vendor.renewals
        assert vendor.reuses == 0 and renewals in ((1, 2) if name == "codex" else (1,))
        # The real login works, down to its refresh token.
        vendor.expire()
        assert REPLY in world.contenox("run", name, world.script(say=REPLY)).stdout
        assert vendor.renewals > renewals
