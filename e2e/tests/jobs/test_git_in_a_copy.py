"""git works in a copy, plain or isolated, however the user's repository is set up."""

import pytest

from contenox_e2e import peers
from contenox_e2e.box import in_terminal, path_with
from contenox_e2e.repositories import contents

pytestmark = [
    pytest.mark.parametrize("box", ["old bwrap, user"], indirect=True),
    pytest.mark.parametrize("how", ["--copy", "--isolate"]),
]

COMMIT = "git add -A; git commit -qm work"
HISTORY = f"git init -q; mkdir d; for n in 1 2; do echo $n > a; echo b$n > d/b; {COMMIT}; done"
UPSTREAM = f"git init -q ../up; (cd ../up; {HISTORY}; git config uploadpack.allowFilter true)"
CLEAN = 'test -z "$(git status -s)"'
EVERYDAY = f"""
    {CLEAN}; echo new >> a; git diff --quiet && exit 1
    git stash -q; {CLEAN}; git stash pop -q
    {COMMIT}; {CLEAN}; git log --all > /dev/null; git gc -q
"""
GIT_CRYPT = f"""
    {HISTORY}; git-crypt init; echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes
    echo plain > s.key; echo other > t.key; {COMMIT}
"""


@pytest.fixture(autouse=True)
def identity(box):
    box.plant({".gitconfig": "[user]\nname = A\nemail = a@example.com\n"})


@pytest.fixture
def install(box, use_peer, tmp_path):
    def install(peer):
        box.env["PATH"] = path_with(use_peer(peer)[0], tmp_path / peer.name, box.env["PATH"])

    return install


def as_the_user(box, lines):
    box.run(["sh", "-ec", lines])


def changed_by(box, lines, *options):
    """Run `lines` as a job, in which they must succeed and print nothing."""
    before = contents(box.workspace)
    result = box.job(in_terminal(f"set -e\n{lines}\necho all done"), "--allow", "all", *options)
    assert result["text"] == "all done\n"
    assert contents(box.workspace) == before
    return [file["path"] for file in result["changes"]["files"]]


def test_git_crypt(box, how, install):
    install(peers.GIT_CRYPT)
    as_the_user(box, GIT_CRYPT)
    lines = f"""{EVERYDAY}
        rm s.key; git checkout -q s.key; grep -qx plain s.key
        echo more >> t.key; test "$(git status -s)" = ' M t.key'
        git stash -q; grep -qx other t.key; git stash pop -q
        test -z "$(grep -rl GITCRYPTKEY .)"
    """
    assert changed_by(box, lines, how) == ["a", "t.key"]
    box.contenox("job", "apply", "last")
    assert (box.workspace / "t.key").read_text() == "other\nmore\n"


def test_git_crypt_restores_a_file_that_was_edited_before_git_saw_it(box, how, install):
    install(peers.GIT_CRYPT)
    as_the_user(box, GIT_CRYPT)
    lines = "echo oops > s.key; echo new > a; git checkout -q s.key 2> /dev/null"
    assert changed_by(box, lines, how, "--verify", "grep -qx plain s.key") == ["a"]


def test_git_crypt_shows_the_users_own_edit_as_one(box, how, install):
    install(peers.GIT_CRYPT)
    as_the_user(box, f"{GIT_CRYPT}\necho PLAIN > s.key")
    assert changed_by(box, """test "$(git status -s)" = ' M s.key'""", how) == []


def test_a_hidden_file_cannot_be_had_from_git_crypt(box, how, install):
    install(peers.GIT_CRYPT)
    as_the_user(box, GIT_CRYPT)
    lines = """
        test -z "$(grep -rlx plain . 2> /dev/null)"
        git cat-file --filters HEAD:s.key 2> /dev/null | grep -qa GITCRYPT
    """
    assert changed_by(box, lines, how, "--hide", "s.key") == []


@pytest.mark.parametrize(
    "storage", ["", "git config lfs.storage $HOME/big"], ids=["usual", "moved"]
)
def test_lfs(box, how, install, storage):
    install(peers.GIT_LFS)
    as_the_user(
        box,
        f"""{HISTORY}; git lfs install --local; {storage}
        git lfs track '*.bin'; for n in 1 2; do echo big$n > x.bin; {COMMIT}; done""",
    )
    lines = f"""
        echo oops > x.bin; git checkout -q x.bin; grep -qx big2 x.bin
        git checkout -q HEAD^ x.bin; grep -qx big1 x.bin
        echo big3 > x.bin; {COMMIT}; git show HEAD:x.bin | grep -q ^oid
        {EVERYDAY}
    """
    assert changed_by(box, lines, how) == ["a", "x.bin"]


@pytest.mark.parametrize(
    "set_up",
    [
        f"{UPSTREAM}; git clone -q --filter=blob:none file://$PWD/../up .",
        f"{UPSTREAM}; git clone -q --filter=blob:none --sparse file://$PWD/../up .",
        f"{UPSTREAM}; git clone -q --filter=tree:0 file://$PWD/../up .",
        f"""{UPSTREAM}; git clone -q --shared ../up ../middle; git clone -q --shared ../middle .
        echo ../../../middle/.git/objects > .git/objects/info/alternates
        echo ../../../up/.git/objects > ../middle/.git/objects/info/alternates
        echo c > c; {COMMIT}""",
        f"{HISTORY}; git config --global commit.gpgSign true; git config user.signingKey none",
    ],
    ids=["blobless", "sparse", "treeless", "relative alternates", "signed commits"],
)
def test_everyday_commands(box, how, set_up):
    as_the_user(box, set_up)
    assert changed_by(box, EVERYDAY, how) == ["a"]


@pytest.mark.parametrize("more", [[], ["--sandbox"]], ids=str)
def test_a_sessions_copy_outlasts_the_users_gc(box, how, more):
    as_the_user(box, f"{HISTORY}; git branch old; echo staged > s; git add s")
    assert changed_by(box, "git status > /dev/null", how, "--session", "s", *more) == []
    as_the_user(
        box,
        """git reset -q --hard HEAD^; git branch -D old
        git reflog expire --expire=now --all; git gc -q --prune=now""",
    )
    lines = f"git show :s | grep -qx staged; git fsck --no-dangling; {COMMIT}; {EVERYDAY}"
    assert changed_by(box, lines, "--session", "s", "--verify", "git log -p", *more) == ["a"]
