"""Applying and undoing on a disk that is full or ignores case, and from inside a git hook."""

import os
import shutil
from pathlib import Path

import pytest

from contenox_e2e import peers
from contenox_e2e.repositories import contents, git
from contenox_e2e.scripts import does

DONE = {"say": "Done."}
COMMIT = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm start"


@pytest.mark.client_e2e
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs a mount namespace")
@pytest.mark.parametrize("state", ["$CONTENOX_HOME", "$PWD/disk/state"], ids=["apart", "beside"])
def test_an_apply_on_a_nearly_full_disk_is_whole_or_nothing(state, declare, shell):
    declare([does("for n in 1 2 3 4; do seq 9000 > f$n; done; mkdir new; mv old new/old"), DONE])
    script = f"""
        mkdir disk; mount -t tmpfs -o size=4m none disk
        [ -d "{state}" ] || cp -r "$CONTENOX_HOME" "{state}"; export CONTENOX_HOME="{state}"
        mkdir disk/project; cd disk/project; git init -q
        for n in 1 2 3 4; do seq 2 8000 > f$n; done; seq 5000 > old; {COMMIT}
        contenox run mock go --copy > /dev/null
        look() {{ find . -path ./.git -prune -o -type f -exec md5sum {{}} + -o -print | sort; }}
        before=$(look); cat /dev/zero > ../filler || true
        until contenox job apply last; do
            [ "$(look)" = "$before" ]; echo refused; truncate -s -100K ../filler
        done
        git status --short
    """
    done = shell.run(["unshare", "--map-root-user", "--mount", "sh", "-ec", script])
    assert done.stdout.count("refused") >= 2 and "Traceback" not in done.stderr
    assert done.stdout.endswith(" M f1\n M f2\n M f3\n M f4\n D old\n?? new/\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a loop device")
@pytest.mark.parametrize("options", ["", "--copy --apply"], ids=["in place", "copy"])
def test_a_change_of_case_is_a_rename_on_a_disk_that_ignores_case(
    options, use_peer, declare, shell
):
    [mount] = map(Path, use_peer(peers.EXFAT))
    rename = "git mv readme.md README.md; git mv docs was; git mv was Docs"
    declare([does(rename), DONE])
    script = f"""
        truncate -s 32M image; {mount.parents[1]}/usr/sbin/mkfs.exfat image >&2; mkdir disk
        device=$(losetup --find --show image)
        trap "cd /; umount -l $PWD/disk; losetup -d $device" EXIT
        LD_LIBRARY_PATH=$(echo {mount.parents[1]}/lib/*-linux-*) {mount} $device disk >&2
        cd disk; git init -q; mkdir docs; echo text > readme.md; echo page > docs/page; {COMMIT}
        contenox run mock go --allow edit {options} >&2; echo * */*
        contenox job undo last >&2; echo * */*; cat readme.md docs/page
        contenox job apply last >&2; echo * */*
    """
    done = shell.run(["unshare", "--mount", "sh", "-ec", script])
    renamed = ["Docs", "README.md", "Docs/page"]
    restored = ["docs", "readme.md", "docs/page", "text", "page"]
    assert done.stdout.split() == [*renamed, *restored, *renamed]


def test_from_a_commit_hook_neither_agent_nor_check_writes_the_users_index(repo, declare, tmp_path):
    elsewhere = f"cd $(mktemp -d -p {tmp_path}); git init -q; touch theirs; git add theirs"
    declare([does(elsewhere), DONE])
    (hook := repo / ".git/hooks/pre-commit").write_text(
        f"#!/bin/sh\nexec contenox run mock go --no-stdin --verify '{elsewhere}'"
    )
    hook.chmod(0o755)
    (repo / "a").write_text("new\n")
    git(repo, "commit", "--all", "--message=second")
    assert git(repo, "ls-tree", "-r", "--name-only", "HEAD").split() == sorted(
        contents(repo, with_git=False)
    )
    assert (tmp_path / "starts").exists()
