"""Copies, patches and their transfer, on real repositories. A line of shell is the agent."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from agenthost import PatchError
from agenthost.history.record import Facts, Record
from agenthost.patches import snapshots
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.repository import Repository
from agenthost.patches.transfer import interrupted
from agenthost.patches.watch import Watch

LINES = "seq 1 20 > a"
COMMIT = "git add -A; git commit -qm start"
REPOSITORY = f"git init -q; {LINES}; mkdir d; echo b > d/b; {COMMIT}"
SUBMODULE = (
    f"git init -q ../lib; (cd ../lib; echo 1 > s; {COMMIT}); {REPOSITORY};"
    f"git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; {COMMIT}"
)
# As LFS does, this filter commits something other than the file's content.
FILTER = (
    "git init -q; git config filter.x.clean 'tr a-z A-Z'; git config filter.x.smudge 'tr A-Z a-z';"
    f"echo '*.big filter=x' > .gitattributes; echo content > a.big; {COMMIT}"
)
ODD = r"""printf x > '-a b'; printf x > "$(printf 'n\nl\t"\\')"; printf x > ':(*)'; printf x > é"""

# The user's folder, what the agent does, and the changes that must be reported.
CASES = {
    "text": (REPOSITORY, "echo 21 >> a; rm d/b; echo c > c", "modified a, added c, deleted d/b"),
    "nothing": (REPOSITORY, "touch a; mkdir e; mkfifo p", ""),
    "same size": (REPOSITORY, "echo c > d/b", "modified d/b"),
    "no line end": (REPOSITORY, "printf 'b \\t' > d/b; : > e", "modified d/b, added e"),
    "binary": (
        f"{REPOSITORY}; printf '\\0\\1' > x",
        "printf '\\0\\2' > x; printf '\\0\\377' > y",
        "modified x, added y",
    ),
    "mode": (REPOSITORY, "chmod +x a", "modified a"),
    "mode that git is told to ignore": (
        f"{REPOSITORY}; git config core.fileMode false",
        "chmod +x a",
        "modified a",
    ),
    "symlinks": (
        f"{REPOSITORY}; ln -s a l",
        "ln -sf /nowhere l; rm d/b; ln -s ../a d/b",
        "modified d/b, modified l",
    ),
    "folder to symlink": (REPOSITORY, "rm -r d; ln -s .. d", "added d, deleted d/b"),
    "symlink to folder": (
        f"{REPOSITORY}; ln -s d l",
        "rm l; mkdir l; echo x > l/b",
        "deleted l, added l/b",
    ),
    "file to folder": (REPOSITORY, "rm a; mkdir a; echo x > a/x", "deleted a, added a/x"),
    "rename": (REPOSITORY, "mv a d/z; echo 21 >> d/z", "renamed d/z"),
    "odd names": (REPOSITORY, ODD, 'added -a b, added :(*), added n\nl\t"\\, added é'),
    "odd names of the user's": (f"{REPOSITORY}; {ODD}", "echo y > ':(*)'", "modified :(*)"),
    "a name that is not UTF-8": (REPOSITORY, "echo x > $(printf '\\377')", "added \udcff"),
    "uncommitted work": (
        f"{REPOSITORY}; echo staged >> a; git add a; echo more >> a; echo u > u",
        "grep -q more a; echo v >> u",
        "modified u",
    ),
    "the agent's commits": (
        REPOSITORY,
        f"git log -1 --format=%s | grep -q start; echo c > c; {COMMIT}; git checkout -qb other",
        "added c",
    ),
    "ignored": (
        f"{REPOSITORY}; echo '*.o' > .gitignore; echo x > .git/info/exclude",
        "echo 1 > a.o; echo 1 > x",
        "",
    ),
    "tracked though ignored": (
        f"{REPOSITORY}; echo d/ > .gitignore",
        "echo c >> d/b; echo x > d/x",
        "modified d/b",
    ),
    "no longer ignored": (
        f"{REPOSITORY}; printf '.env\\nm/\\n' > .gitignore; echo s > .env; mkdir m; echo 1 > m/1",
        "rm .gitignore",
        "deleted .gitignore",
    ),
    "assumed unchanged": (
        f"{REPOSITORY}; git update-index --assume-unchanged --split-index a; echo mine >> a",
        "git status -s; grep -q mine a; echo 1 >> a",
        "modified a",
    ),
    "line ends by attribute": (
        f"git init -q; echo '* text eol=crlf' > .gitattributes; printf 'a\\r\\nb\\n' > a; {COMMIT}",
        "printf 'c\\r\\n' >> a; printf 'lf\\n' > b",
        "modified a, added b",
    ),
    "line ends by config": (
        f"git init -q; git config core.autocrlf true; printf 'a\\r\\n' > a; {COMMIT}",
        "test -z \"$(git status -s)\"; printf 'c\\r\\n' >> a",
        "modified a",
    ),
    "filter": (FILTER, 'test -z "$(git status -s)"; echo Mixed >> a.big', "modified a.big"),
    "submodule": (
        SUBMODULE,
        'test -z "$(git status -s)"; cd vendor/lib; echo 2 >> s; echo t > t; git add t',
        "modified vendor/lib/s, added vendor/lib/t",
    ),
    "submodule that is not checked out": (
        f"{SUBMODULE}; git submodule -q deinit --all",
        'test -z "$(git status -s)"; echo c > c',
        "added c",
    ),
    "a repository of the agent's": (REPOSITORY, "git init -q n; echo x > n/x", "added n/x"),
    "linked worktree": (
        f"git init -q ../main; (cd ../main; {LINES}; {COMMIT}; git worktree add -q ../project)",
        f"echo 21 >> a; {COMMIT}",
        "modified a",
    ),
    "shallow": (
        f"mkdir ../up; (cd ../up; {REPOSITORY}; echo 2 > a; {COMMIT});"
        "git clone -q --depth 1 file://$PWD/../up .",
        "git log; echo 3 > a",
        "modified a",
    ),
    "sha256": (f"git init -q --object-format=sha256; {LINES}; {COMMIT}", "git rm a", "deleted a"),
    "empty repository": ("git init -q", "git status; echo a > a", "added a"),
    "plain folder": (LINES, "echo 21 >> a", "modified a"),
}  # fmt: skip


def sh(folder, line):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def contents(folder, *, with_git=False):
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if (path.is_symlink() or path.is_file()) and (with_git or ".git" not in name.parts):
            content = path.readlink() if path.is_symlink() else path.read_bytes()
            found[str(name)] = content, stat.S_IMODE(path.lstat().st_mode)
    return found


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def job(project, tmp_path):
    """Runs a line as a job's agent, and gives the record and the folder that it worked in."""

    def run(line, *, copy=True):
        record = Record(state := tmp_path / "state", os.urandom(4).hex())
        place = str(project)
        record.save_facts(Facts("sh", "", {}, "2026", place, place, record.id if copy else None))
        origin, cache = Repository.at(project) or project, SnapshotCache(state, key_of(project))
        watch = Watch.begin(record.watch_folder, origin, cache, (), copy=copy)
        sh(watch.git.work_tree, line)
        record.save_changes(watch, watch.compare(), None)
        return record, watch.git.work_tree

    return run


def listed(record):
    return ", ".join(f"{file.status} {file.path}" for file in record.changes.files)


@pytest.mark.parametrize("case", CASES)
def test_a_copys_patch_is_applied_and_undone_byte_for_byte(case, project, job):
    set_up, work, expected = CASES[case]
    sh(project, set_up)
    before, all_before = contents(project), contents(project, with_git=True)
    record, copy = job(work)
    assert listed(record) == expected
    assert contents(project, with_git=True) == all_before
    record.transfer(reverse=False)
    named = {path for file in record.changes.files for path in file.paths}
    wanted = {path: was for path, was in before.items() if path not in named}
    assert contents(project) == wanted | {p: now for p, now in contents(copy).items() if p in named}
    record.transfer(reverse=True)
    assert contents(project, with_git=True) == all_before


@pytest.mark.parametrize("case", CASES)
def test_a_change_in_place_is_seen_and_undone(case, project, job):
    set_up, work, expected = CASES[case]
    sh(project, set_up)
    job("true", copy=False)  # So that the next starts from a cached index.
    before = contents(project)
    record, _ = job(work, copy=False)
    assert listed(record) == expected
    record.transfer(reverse=True)
    litter = ("a.o", "x", "d/x") if "ignored" in case else ()
    assert {p: now for p, now in contents(project).items() if p not in litter} == before


def test_git_apply_takes_the_patch(project, job):
    sh(project, REPOSITORY)
    record, copy = job(f"{ODD}; mv a z; printf '\\0' > x; chmod +x d/b")
    sh(project, f"git apply {record.patch_file}")
    assert contents(project) == contents(copy)


def test_a_copy_has_no_ignored_file_even_if_an_earlier_job_saw_it(project, job):
    sh(project, f"{REPOSITORY}; echo secret > .env")
    assert (job("true")[1] / ".env").exists()
    sh(project, "echo .env > .gitignore")
    assert not (job("true")[1] / ".env").exists()


def test_a_cached_index_is_not_used_once_its_objects_may_be_gone(project, job):
    sh(project, REPOSITORY)
    job("true")
    sh(project, "rm -rf .git; git init -q")
    assert listed(job("echo 21 >> a")[0]) == "modified a"


@pytest.mark.parametrize(
    ("meanwhile", "then"),
    [
        ("sed -i s/^1$/one/ a", "one 2 3 4 5 6 7 8 9 ten"),
        ("sed -i s/^8$/eight/ a", "1 2 3 4 5 6 7 eight 9 ten"),
        (f"sed -i '1i 0' a; {COMMIT}", "0 1 2 3 4 5 6 7 8 9 ten"),
        ("echo new > new", "1 2 3 4 5 6 7 8 9 ten"),
    ],
)
def test_what_the_user_did_meanwhile_is_kept(meanwhile, then, project, job):
    sh(project, f"{REPOSITORY}; sed -i 11,20d a")
    record, _ = job("sed -i s/10/ten/ a; echo new > new")
    sh(project, meanwhile)
    mine = (project / "a").read_text()
    record.transfer(reverse=False)
    assert (project / "a").read_text().split() == then.split()
    record.transfer(reverse=True)
    assert (project / "a").read_text() == mine


@pytest.mark.parametrize(
    ("meanwhile", "named"),
    [
        ("sed -i s/10/mine/ a", "'a'"),
        ("rm a", "'a'"),
        ("echo mine >> d/b", "'d/b'"),
        ("mkdir n; echo mine > n/new", "'n/new'"),
        ("mkdir -p n/new; echo mine > n/new/x", "'n/new/x'"),
        ("echo mine > n", "'n'"),
        ("mkdir ../elsewhere; ln -s ../elsewhere n", "'n'"),
        ("mkdir n; mkfifo n/new", "'n/new'"),
    ],
)
def test_a_patch_that_does_not_fit_changes_nothing(meanwhile, named, project, job):
    sh(project, REPOSITORY)
    record, _ = job("sed -i s/10/ten/ a; rm d/b; mkdir n; echo new > n/new; echo 0 > 0")
    sh(project, meanwhile)
    before = contents(project, with_git=True)
    with pytest.raises(PatchError, match=f"does not fit.*{named}"):
        record.transfer(reverse=False)
    assert contents(project, with_git=True) == before
    assert not record.changes.applied


def test_applying_twice_changes_nothing_unless_the_user_took_it_out(project, job):
    sh(project, REPOSITORY)
    record, copy = job("echo 21 >> a; rm d/b")
    assert [record.transfer(reverse=False) for _ in range(2)] == [True, False]
    sh(project, "git checkout -q .")
    assert record.transfer(reverse=False)
    assert contents(project) == contents(copy)


def test_a_private_file_stays_private(project, job):
    sh(project, f"{REPOSITORY}; chmod 600 a; chmod 640 d/b")
    job("mv a z; chmod +x d/b")[0].transfer(reverse=False)
    assert [contents(project)[name][1] for name in ("z", "d/b")] == [0o600, 0o750]


@pytest.mark.parametrize("copy", [True, False])
def test_nothing_that_the_agent_wrote_is_run(copy, project, job, tmp_path, monkeypatch):
    sh(project, REPOSITORY)
    monkeypatch.setenv("PATH", f"{project}/bin:bin", prepend=":")
    ran = tmp_path / "ran"
    keys = "core.fsmonitor core.pager diff.external diff.x.textconv merge.x.driver"
    keys += " filter.x.clean filter.x.smudge"
    record, _ = job(
        f"""printf '#!/bin/sh\\necho "$0 $*" >> {ran}\\n' > {ran}.sh; chmod +x {ran}.sh
        for key in {keys}; do git config $key {ran}.sh; git config --global $key {ran}.sh; done
        mkdir -p .git/hooks bin; cp {ran}.sh .git/hooks/post-index-change; cp {ran}.sh bin/git
        echo '* filter=x diff=x merge=x' > .gitattributes; echo 21 >> a""",
        copy=copy,
    )
    for reverse in (not copy, copy, not copy, False):
        record.transfer(reverse=reverse)
    job("true")
    assert not ran.exists(), ran.read_text()


@pytest.mark.parametrize("copy", [True, False])
def test_a_very_large_file_is_named_and_not_kept(copy, project, job, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 100)
    sh(project, f"{REPOSITORY}; for f in same shrinks goes; do seq 99 > $f; done")
    record, _ = job("seq 99 > new; seq 99 > a; echo 1 > shrinks; rm goes; echo c > c", copy=copy)
    assert listed(record) == "modified a, added c, deleted goes, added new, modified shrinks"
    assert [file.path for file in record.changes.files if file.kept] == ["c"]
    before = contents(project)
    record.transfer(reverse=not copy)
    assert before.items() ^ contents(project).items() == {("c", (b"c\n", 0o644))}


def test_a_patch_that_lacks_a_file_is_not_applied_if_it_deletes_one(project, job, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 100)
    sh(project, f"{REPOSITORY}; seq 99 > large")
    record, _ = job("mv a b; seq 99 >> b; touch large")
    assert listed(record) == "deleted a, added b"
    with pytest.raises(PatchError, match="lacks 'b'"):
        record.transfer(reverse=False)


def test_a_name_that_git_refuses_is_named(project, job):
    sh(project, REPOSITORY)
    record, _ = job("mkdir .GIT; echo x > .GIT/f; ln -s a .gitmodules")
    assert [(f.path, f.kept) for f in record.changes.files] == [
        (".GIT/f", False),
        (".gitmodules", False),
    ]


@pytest.mark.parametrize("loss", ["rm -rf .git", "rm -rf .git; git init -q"])
def test_uncommitted_work_can_be_restored_after_the_repository_is_lost(loss, project, job):
    sh(project, f"{REPOSITORY}; echo mine >> d/b; echo mine > u; echo same > s; git add s")
    before = contents(project)
    record, _ = job(f"{loss}; rm u d/b; echo lost > a", copy=False)
    assert listed(record) == "modified a, deleted d/b, deleted u"
    record.transfer(reverse=True)
    assert contents(project) == before | {"a": (b"lost\n", 0o644)}


def test_a_symlink_with_a_full_path_does_not_lead_out_of_a_copy(project, job):
    sh(project, f"{REPOSITORY}; ln -s $PWD/d link; {COMMIT}")
    record, _ = job("echo new > link/b")
    assert (listed(record), (project / "d/b").read_text()) == ("modified d/b", "b\n")


def test_a_copy_in_the_middle_of_a_merge_is_in_it_too(project, job):
    sh(project, f"{REPOSITORY}; git checkout -qb x; echo x > a; {COMMIT}; git checkout -q -")
    sh(project, f"echo y > a; {COMMIT}; ! git merge x")
    assert listed(job(f"echo z > a; {COMMIT}; git rev-parse HEAD^2")[0]) == "modified a"


def test_too_many_untracked_files_are_refused(project, job, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_UNTRACKED_FILES", 1)
    sh(project, f"{REPOSITORY}; touch x")
    job("true")
    sh(project, "touch y z")
    with pytest.raises(PatchError, match=r"past the limit.*\.gitignore"):
        job("true")


WORK = "echo 21 >> a; rm -r d; echo d > d; mkdir -p n/e; echo w > n/e/w; echo e > empty/e"


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("mend_with_undo", [False, True])
def test_a_kill_at_any_step_of_a_transfer_can_be_mended(reverse, mend_with_undo, project, job):
    sh(project, f"{REPOSITORY}; mkdir empty")
    before = contents(project)
    record, copy = job(f"mkdir empty; {WORK}")
    after, half_patched = contents(copy), 0
    for step in range(1000):
        record.transfer(reverse=not reverse)
        if survives(step, lambda: record.transfer(reverse=reverse), project):
            break
        if contents(project) not in (before, after):
            half_patched += 1
            assert [plan.job_id for plan in interrupted(record.state_folder)] == [record.id]
        record.transfer(reverse=mend_with_undo)
        assert contents(project) == (before if mend_with_undo else after)
        assert (record.changes.applied, interrupted(record.state_folder)) == (
            not mend_with_undo,
            [],
        )
    assert half_patched >= 4


def survives(steps, work, project):
    """Do `work` in a child that is killed before one more change to the folder or to the plan."""

    def count(event, args):
        nonlocal steps
        if event in ("os.rename", "os.remove", "os.rmdir", "shutil.copyfile"):
            last = str(args[1] if event in ("os.rename", "shutil.copyfile") else args[0])
            if last.startswith(str(project)) or Path(last).name in ("plan.json", "changes.json"):
                if steps == 0:
                    os.kill(os.getpid(), 9)
                steps -= 1

    if (child := os.fork()) == 0:
        sys.addaudithook(count)
        try:
            work()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def test_a_failure_in_the_middle_puts_all_back(project, job, monkeypatch):
    sh(project, f"{REPOSITORY}; mkdir empty")
    before, replace = contents(project), Path.replace
    record, _ = job(f"mkdir empty; {WORK}")

    def fill_the_disk(draft, target):
        if target.name == "w":
            raise OSError(28, "No space left on device", str(target))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", fill_the_disk)
    with pytest.raises(PatchError, match="No space"):
        record.transfer(reverse=False)
    assert contents(project) == before
    assert sorted(path.name for path in project.iterdir()) == [".git", "a", "d", "empty"]


def test_the_first_formats_of_a_copy_and_of_a_transfer_open(tmp_path):
    samples = Path(__file__).with_name("samples")
    (tmp_path / "transfers/key").mkdir(parents=True)
    shutil.copy(samples / "watch-v1.json", tmp_path / "watch.json")
    shutil.copy(samples / "transfer-plan-v1.json", tmp_path / "transfers/key/plan.json")
    watch, [plan] = Watch.open(tmp_path), interrupted(tmp_path)
    assert (watch.git.work_tree, len(watch.base.tree)) == (tmp_path / "work/project", 40)
    assert (plan.job_id, plan.paths) == ("0123456789ab", ["a"])
