"""Of the home folder, an isolated job sees what it needs. A failure says what else to open."""

import socket
import sys

import pytest

from contenox_e2e.box import EVERY_BOX, WITHOUT_OUR_MOUNTS, as_the_agent
from contenox_e2e.repositories import contents, make_repository
from contenox_e2e.scripts import does, tool, update

DONE = {"say": "Done."}
once = pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)


@pytest.fixture
def project(box):
    return make_repository(box.workspace, {"a": "old\n", ".gitignore": ".env\n", ".env": "A=env\n"})


@pytest.mark.parametrize("box", [*EVERY_BOX, *WITHOUT_OUR_MOUNTS], indirect=True)
def test_tools_and_their_settings_are_there_and_nothing_else(box, project):
    others = ["code/other/.env", "code/other/main.py", "Documents/tax", "snap/firefox/cookies"]
    others += [".var/app/x", ".cache/thumbnails/x", ".config/app/x", ".cargo/credentials.toml"]
    box.plant(dict.fromkeys([*others, ".local/share/app/x", "dotfiles/history"], "SECRET\n"))
    box.plant(
        {".npmrc": "fund=false\n//r.test/:_authToken=SECRET\n", ".cargo/registry/c": "crate\n"}
    )
    box.plant({".cargo/config.toml": '[registry]\ntoken = "SECRET"\n', "code/AGENTS.md": "rules\n"})
    box.plant({"apps/tool/bin/tool": '#!/bin/sh\ncat "$HOME/apps/tool/lib/data"\n'})
    box.plant({"apps/tool/lib/data": "tool\n", "dotfiles/git": "[user]\nname = me\n"})
    (box.home / "apps/tool/bin/tool").chmod(0o755)
    (box.home / ".local/bin").mkdir()
    (box.home / ".local/bin/tool").symlink_to("../../apps/tool/bin/tool")
    (box.home / ".gitconfig").symlink_to("dotfiles/git")
    box.env |= {"PATH": f"{box.env['PATH']}:{box.home}/.local/bin", "UV_PUBLISH_TOKEN": "SECRET"}
    before = contents(box.home)
    look = "tool; cat ~/.npmrc ~/.cargo/registry/c ~/.cargo/config.toml ../AGENTS.md; cd;"
    look += "git config user.name; git config --global a.b c; mkdir -p .cache/new && echo made;"
    look += "grep -Rls SECRET . /proc/self/environ; touch .cargo/registry/d; true"
    result = box.job(as_the_agent(look), "--isolate", "--verify", f"({look}) 2>&-")
    seen = ["tool", "fund=false", "crate", "[registry]", "rules", "me", "made"]
    assert result["text"].split() == seen
    assert result["verify"]["output"].split() == [word for word in seen if word != "rules"]
    assert contents(box.home) == before


@once
def test_other_homes_and_drives_are_empty(box, project):
    fill = 'for d in /mnt /home; do mount -t tmpfs none $d; mkdir $d/c; echo x > $d/c/x; done; "$@"'
    if sys.prefix.startswith(("/home", "/mnt")):
        pytest.skip("the test would cover its own Python")
    enter = box.prefix.index("--") + 1
    box.prefix[enter:enter] = ["unshare", "--mount", "sh", "-ec", fill, "sh"]
    look = as_the_agent("find /mnt /home -type f")
    assert box.job(look, "--isolate")["text"].split() == []
    assert box.job(look, "--isolate", "--show", "/mnt/c")["text"].split() == ["/mnt/c/x"]


@once
def test_show_opens_a_path_for_the_agent_and_the_checks_of_one_job(box, project):
    box.plant({"data/x": "data\n", ".ssh/id": "SECRET\n"})
    look = "cat .env ~/data/x ~/.ssh/id; touch ~/data/y; true"
    shown = ["--show", ".env", "--show", "~/data", "--verify", "grep env .env && cat ~/data/x"]
    first = box.job(as_the_agent(look), "--isolate", "--session=s", *shown)
    assert (first["text"].split(), first["changes"]["files"]) == (["A=env", "data"], [])
    assert box.job(as_the_agent(look), "--session=s")["text"].split() == []
    assert box.job(as_the_agent(look), "--isolate", "--show=~")["text"].split() == ["data"]
    assert not (box.home / "data/y").exists()
    assert "nothing there" in box.job([DONE], "--isolate", "--show=typo", expect=2)["stderr"]


@once
def test_show_brings_an_ignored_file_into_a_plain_copy(box, project):
    options = ["--copy", "--allow=all", "--show=.env", "--verify", "grep env .env"]
    result = box.job([does("cp .env a; echo B=1 > .env"), DONE], *options)
    assert result["changes"]["files"] == [{"path": "a", "status": "modified", "role": None}]
    assert "git ignores '.env'" in result["stderr"] and (project / ".env").read_text() == "A=env\n"


@once
def test_a_link_that_a_session_plants_does_not_lead_a_later_mount_outside(box, project):
    box.plant({"target/keep": "mine\n"})
    plant = f"for d in .cache .config; do ln -s {box.home}/target ~/$d; done; echo planted"
    box.job(as_the_agent(plant), "--isolate", "--session=s")
    box.plant({".cache/uv/x": "cached\n", ".config/uv/uv.toml": "a = 1\n"})
    look = as_the_agent("cat ~/.cache/uv/x ~/.config/uv/uv.toml")
    assert box.job(look, "--session=s")["text"].split() == ["cached", "a", "=", "1"]
    assert [path.name for path in (box.home / "target").iterdir()] == ["keep"]


@once
def test_an_agent_with_no_profile_has_its_script_and_its_usual_folders(box, project):
    box.plant({"agents/mine/start.sh": '. "$HOME/agents/mine/lib.sh"', ".config/mock/key": "key\n"})
    box.plant({"agents/mine/lib.sh": "exec mockpeer", "agents/mine/other/x": "SECRET"})
    work = as_the_agent(
        "cat ~/.config/mock/key ~/agents/mine/other/x; echo new > ~/.config/mock/key"
    )
    result = box.job(work, "--isolate", command=["sh", f"{box.home}/agents/mine/start.sh"])
    assert result["text"].split() == ["key"]
    assert f"{box.home}/.config/mock is not kept" in result["stderr"]
    assert (box.home / ".config/mock/key").read_text() == "key\n"


@once
@pytest.mark.parametrize("option", ["--show", "--add-dir"])
def test_a_secret_in_an_added_folder_or_a_moved_settings_file_stays_hidden(option, box, project):
    box.plant({"code/other/a": "a\n", "code/other/app/.env": "SECRET\n"})
    box.plant({"moved/npmrc": "fund=false\n_authToken=SECRET\n"})
    box.env["NPM_CONFIG_USERCONFIG"] = str(box.home / "moved/npmrc")
    look = as_the_agent("cat ../other/a ../other/app/.env $NPM_CONFIG_USERCONFIG")
    assert box.job(look, "--isolate", option, "../other")["text"].split() == ["a", "fund=false"]


CONNECT = f"{sys.executable} -c 'import socket; socket.socket(socket.{{}}).connect({{}})'"


@once
@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("cat .env", "--show {project}/.env"),
        ("cat .e* | grep -q env || ! echo KeyError: API_URL", "--show {project}/.env"),
        ("cat ~/data/x", "--show {home}/data/x"),
        (": ${DATABASE_URL:?}", "--pass-env DATABASE_URL"),
        ("exec 3<>/dev/tcp/127.0.0.1/{port}", "--allow-host localhost:{port}"),
        (
            "ls ~/db.sock && " + CONNECT.format("AF_UNIX", '"{home}/db.sock"'),
            "--show {home}/db.sock",
        ),
    ],
    ids=["env file", "its variable", "home", "variable", "port", "socket"],
)
def test_a_failed_check_names_the_option_that_makes_it_pass(line, option, box, project):
    box.plant({"data/x": "data\n"})
    (project / ".env").write_text("API_URL=env\n")
    box.env["DATABASE_URL"] = "postgres://db"
    with box.listen() as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(f"{box.home}/db.sock")
        local.listen()
        for name, value in {
            "project": project,
            "home": box.home,
            "port": server.getsockname()[1],
        }.items():
            line, option = (text.replace(f"{{{name}}}", str(value)) for text in (line, option))
        assert option in box.job([DONE], "--isolate", "--verify", line, expect=7)["stderr"]
        box.job([DONE], "--isolate", "--verify", line, *option.split())


@once
def test_so_does_an_agents_failed_command_or_its_death(box, project):
    said = [{"type": "content", "content": {"type": "text", "text": "cat: .env: No such file"}}]
    failed = update("tool_call_update", toolCallId="c", status="failed", content=said)
    stderr = box.job([tool("execute"), failed, failed, DONE], "--isolate")["stderr"]
    assert stderr.count(f"--show {project}/.env") == 1
    box.plant({"keys/agent": "key"})
    died = box.job(
        [{"stderr": f"cannot open {box.home}/keys/agent"}, {"exit": 1}], "--isolate", expect=3
    )
    assert f"--show {box.home}/keys/agent" in died["stderr"]
