"""In isolation, a command can do to the ignored folders all that it can do outside, privately."""

import os
import sys
from pathlib import Path

import pytest

from contenox_e2e.box import EVERY_BOX, WITHOUT_OUR_MOUNTS, as_the_agent
from contenox_e2e.repositories import contents, git, make_repository
from contenox_e2e.scripts import does

everywhere = pytest.mark.parametrize("box", [*EVERY_BOX, *WITHOUT_OUR_MOUNTS], indirect=True)
once = pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True)


@pytest.fixture
def project(box):
    files = {"a": "old\n", "src/code": "code\n", "src/version.gen": "1\n", "app/main": "main\n"}
    files[".gitignore"] = "node_modules/\ndist/\n*.gen\n.env\n"
    for large in ("dist", "node_modules", "app/node_modules"):
        files |= {f"{large}/lib/{number}": "built\n" for number in range(210)}
    return make_repository(box.workspace, files | {"dist/lib/deep/.env": "SECRET\n"})


@everywhere
def test_they_can_be_written_moved_and_removed(box, project):
    before = contents(project)
    work = "set -e; cat dist/lib/1; grep -r SECRET . || true; rm -rf dist; mkdir dist; ls dist;"
    work += "echo new > app/node_modules/lib/1; mv node_modules /tmp/x; ls /tmp/x;"
    work += "git mv src lib; cat lib/version.gen; rm a app/main; ls . app; git status --short"
    check = "ls dist/lib | wc -l; cat {app/,}node_modules/lib/1; ls lib; rm -r dist; test ! -e a"
    result = box.job(as_the_agent(work), "--isolate", "--verify", check)
    seen = "built lib 1 .: app dist lib app: node_modules D a D app/main R src/code -> lib/code"
    assert result["text"].split() == seen.split()
    assert result["verify"]["output"].split() == ["211", "built", "built", "code"]
    assert [file["path"] for file in result["changes"]["files"]] == ["a", "app/main", "lib/code"]
    assert contents(project) == before


@once
def test_a_session_keeps_its_changes_to_them(box, project):
    box.job(
        as_the_agent("rm -r dist; echo mine > node_modules/lib/1; ls"), "--isolate", "--session=s"
    )
    look = as_the_agent("ls; cat node_modules/lib/[12]")
    assert box.job(look, "--session=s")["text"].split()[-3:] == ["src", "mine", "built"]
    assert "dist" not in box.job(look, "--session=s")["text"]


@once
def test_only_what_the_patch_changes_is_newer_than_the_build(box, project):
    for name in ("a", "src/code", "src/version.gen", "app/main"):
        os.utime(project / name, (1000, 1000))
    newer = "find a src app/main -type f -newer dist/lib/1"
    result = box.job(as_the_agent(f"{newer}; echo new > a"), "--isolate", "--verify", newer)
    assert (result["text"].split(), result["verify"]["output"].split()) == ([], ["a"])


@once
def test_a_file_that_the_user_edits_meanwhile_is_new_to_the_check(box, project, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    box.declare([{"say": "Wait"}, does(f"cat {gate}")])
    check = "find src/code app/main -newer dist/lib/1 | grep -x src/code && grep code src/code"
    command = ["contenox", "run", "mock", "go", "--no-stdin", "--isolate", "--verify", check]
    with box.popen(command) as job:
        assert job.stdout.read(4) == "Wait"
        (project / "src/code").write_text("theirs\n")
        os.utime(project / "src/code", (1000, 1000))
        gate.write_text("")
        assert job.wait() == 0, job.stderr.read()


@once
def test_what_the_agent_adds_to_one_is_in_the_patch_or_else_saved(box, project):
    work = "echo kept > dist/forced; git add --force dist/forced; echo made > dist/lib/new"
    result = box.job([does(work), {"say": "Done."}], "--isolate", "--apply")
    assert result["changes"]["files"] == [{"path": "dist/forced", "status": "added", "role": None}]
    assert (project / "dist/forced").read_text() == "kept\n"
    assert "git ignores 'dist/'" in result["stderr"]
    saved = Path(box.env["CONTENOX_HOME"], "jobs", result["job_id"], "left-out")
    assert contents(saved) == {"dist/forced": b"kept\n", "dist/lib/new": b"made\n"}
    assert "git ignores" not in box.job(as_the_agent("cat src/*"), "--isolate")["stderr"]


@once
def test_a_folder_with_a_volume_in_it_works_as_in_a_dev_container(box, project):
    mount = 'mount -t tmpfs none node_modules; echo v > node_modules/v; exec "$@"'
    enter = box.prefix.index("--") + 1
    box.prefix[enter:enter] = ["unshare", "--mount", "sh", "-ec", mount, "sh"]
    work = "cat node_modules/v; echo w > node_modules/v; cat node_modules/v; rm -r dist/*; ls dist"
    result = box.job(as_the_agent(work), "--isolate", "--verify", "grep v node_modules/v")
    assert result["text"].split() == ["v", "w"]
    assert (project / "dist/lib/1").exists()


@pytest.mark.parametrize("box", ["old bwrap, user, cannot mount"], indirect=True)
def test_without_an_overlay_what_is_too_large_to_copy_is_named_first(box, project):
    os.truncate(project / "dist/lib/1", 1024**3 + 1)
    work = "touch dist/x || echo refused; cat dist/lib/2 dist/lib/deep/.env; touch node_modules/x"
    result = box.job(as_the_agent(work), "--isolate")
    assert result["text"].split() == ["refused", "built"]
    assert f"{project}/dist is read-only" in result["stderr"]
    assert git(project, "status", "--short") == ""


@pytest.mark.parametrize("box", ["new bwrap, root", "old bwrap, user"], indirect=True)
def test_an_environment_has_its_interpreter_and_editable_installs(box, project):
    box.plant({"code/lib/helper.py": "print('helped')", "code/lib/.env": "SECRET"})
    box.plant(
        {"code/lib/.git/HEAD": "", "code/other/x": "SECRET", "code/linked/index.js": "linked"}
    )
    box.run([sys.executable, "-m", "venv", "--without-pip", ".venv"])
    (project / ".venv/.gitignore").write_text("*")
    [packages] = project.glob(".venv/lib/*/site-packages")
    (packages / "helper.pth").write_text(f"{box.home}/code/lib\n")
    (project / "node_modules/linked").symlink_to("../../linked")
    work = ".venv/bin/python -m helper; cat node_modules/linked/*; echo; grep -rs SECRET ~/code"
    assert box.job(as_the_agent(work), "--isolate")["text"].split() == ["helped", "linked"]
