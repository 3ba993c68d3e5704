"""Copies, patches and their transfer, on real repositories. A line of shell is the agent."""

import errno
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from agenthost import PatchError, Policy
from agenthost.history.record import Facts, Record
from agenthost.jobs.saved_job import land_record
from agenthost.patches import snapshots, stores
from agenthost.patches.baseline import Baseline
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.repository import Repository
from agenthost.patches.transfer import interrupted
from agenthost.workplaces.opening import create_workplace
from agenthost.workplaces.terms import Terms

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
        f"{REPOSITORY}; ln -s d l; {COMMIT}",
        "rm l; mkdir l; echo x > l/b",
        "deleted l, added l/b",
    ),
    "folder moved, and a link left": (
        REPOSITORY,
        "mkdir src; mv d src/d; ln -s src/d d",
        "added d, renamed src/d/b",
    ),
    "mode that git does not store": (REPOSITORY, "chmod 600 a", "modified a"),
    "private files": (
        f"{REPOSITORY}; chmod 600 a; chmod 700 d",
        "rm -r a d; echo key > k; chmod 600 k",
        "deleted a, deleted d/b, added k",
    ),
    "ignored, but added to git": (
        f"{REPOSITORY}; printf '*.gen\\nout/\\n' > .gitignore",
        "echo 1 > x.gen; git add -f x.gen; mkdir out; git mv a out/a",
        "renamed out/a, added x.gen",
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
        f"{REPOSITORY}; printf '.env\\nm/\\n' > .gitignore; echo s > .env; mkdir m; echo 1 > m/1;"
        f"{COMMIT}",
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
        terms = Terms("copy" if copy else "folder", project)
        record.save_facts(
            Facts("sh", "", {}, "2026", str(project), terms, record.id if copy else None)
        )
        cache = SnapshotCache(state, key_of(project))
        workplace = create_workplace(record.workplace_folder, terms, cache, ())
        sh(workplace.files, line)
        review = workplace.review(Policy("all"), project, lambda _: False)
        record.save_changes(workplace.save_patch(review, record.folder, record.sortable_name))
        return record, workplace.files

    return run


def listed(record, *, kept_only=False):
    files = (file for file in record.changes.files if file.kept or not kept_only)
    return ", ".join(f"{file.status} {file.path}" for file in files)


@pytest.mark.parametrize("case", CASES)
def test_a_copys_patch_is_applied_and_undone_byte_for_byte(case, project, job):
    set_up, work, expected = CASES[case]
    sh(project, set_up)
    before, all_before = contents(project), contents(project, with_git=True)
    record, copy = job(work)
    assert listed(record) == expected
    assert contents(project, with_git=True) == all_before
    land_record(record, reverse=False)
    named = {path for file in record.changes.files for path in file.paths}
    wanted = {path: was for path, was in before.items() if path not in named}
    assert contents(project) == wanted | {p: now for p, now in contents(copy).items() if p in named}
    land_record(record, reverse=True)
    assert contents(project, with_git=True) == all_before


@pytest.mark.parametrize("case", CASES)
def test_a_change_in_place_is_seen_and_undone(case, project, job):
    set_up, work, expected = CASES[case]
    sh(project, set_up)
    job("true", copy=False)  # So that the next starts from a cached index.
    before = contents(project)
    record, _ = job(work, copy=False)
    assert listed(record, kept_only=True) == expected
    land_record(record, reverse=True)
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


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("meanwhile", ["", "echo c > c"])
def test_a_cached_index_is_dropped_when_git_has_pruned_what_it_names(copy, meanwhile, project, job):
    sh(project, f"{REPOSITORY}; echo staged > s; git add s; touch -d 2001-01-01 s")
    job("true")
    sh(project, f"git reset -q; git prune; {meanwhile}")
    record, _ = job("echo more >> s", copy=copy)
    assert listed(record, kept_only=True) == "modified s"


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
    land_record(record, reverse=False)
    assert (project / "a").read_text().split() == then.split()
    land_record(record, reverse=True)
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
        land_record(record, reverse=False)
    assert contents(project, with_git=True) == before
    assert not record.changes.applied


def test_applying_twice_changes_nothing_unless_the_user_took_it_out(project, job):
    sh(project, REPOSITORY)
    record, copy = job("echo 21 >> a; rm d/b")
    assert [land_record(record, reverse=False) for _ in range(2)] == [True, False]
    sh(project, "git checkout -q .")
    assert land_record(record, reverse=False)
    assert contents(project) == contents(copy)


def test_a_private_file_stays_private(project, job):
    sh(project, f"{REPOSITORY}; chmod 600 a; chmod 640 d/b")
    land_record(job("mv a z; chmod +x d/b")[0])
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
        land_record(record, reverse=reverse)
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
    with pytest.raises(PatchError, match="'goes'"):
        land_record(record, reverse=not copy)
    land_record(record, reverse=not copy, force=True)
    assert before.items() ^ contents(project).items() == {("c", (b"c\n", 0o644))}


def test_a_patch_that_lacks_a_file_is_not_applied_if_it_deletes_one(project, job, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILE_BYTES", 100)
    sh(project, f"{REPOSITORY}; seq 99 > large")
    record, _ = job("mv a b; seq 99 >> b; touch large")
    assert listed(record) == "deleted a, added b"
    with pytest.raises(PatchError, match="lacks 'b'"):
        land_record(record, reverse=False)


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
    land_record(record, reverse=True)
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


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_of_a_copy_and_of_a_transfer_opens(version, tmp_path):
    samples = Path(__file__).with_name("samples")
    (tmp_path / "transfers/key").mkdir(parents=True)
    shutil.copy(samples / f"watch-v{version}.json", tmp_path / "watch.json")
    shutil.copy(samples / f"transfer-plan-v{version}.json", tmp_path / "transfers/key/plan.json")
    baseline, [plan] = Baseline.open(tmp_path), interrupted(tmp_path)
    assert (baseline.git.work_tree, len(baseline.base.tree)) == (tmp_path / "work/project", 40)
    paths = plan.paths or [step.path for step in plan.steps]
    assert (plan.job_id, plan.version, paths[0]) == ("0123456789ab", version, "a")


@pytest.mark.parametrize(
    ("url", "copied"),
    [
        ("https://me:token@git.test/a.git", "https://git.test/a.git"),
        ("https://token@git.test/a.git?key=k", "https://git.test/a.git"),
        ("ssh://git:password@git.test/a.git", "ssh://git@git.test/a.git"),
        ("git@git.test:a.git", "git@git.test:a.git"),
    ],
)
def test_a_partial_clones_copy_can_fetch_but_has_no_secret_and_cannot_push(
    url, copied, project, job
):
    sh(project, f"{REPOSITORY}; git remote add origin '{url}'; git config lfs.url '{url}'")
    sh(project, "git config remote.origin.promisor true")
    _, copy = job(f'test "$(git remote get-url --push $(git remote))" = {os.devnull}')
    config = (copy / ".git/config").read_text().splitlines()
    assert [line for line in config if "git.test" in line] == [f'\turl = "{copied}"']


def test_a_copy_of_a_blobless_clone_fetches_what_it_lacks(project, job):
    sh(project, f"mkdir ../up; cd ../up; {REPOSITORY}; echo 2 > a; {COMMIT}")
    sh(project, "git -C ../up config uploadpack.allowFilter true")
    sh(project, "git clone -q --filter=blob:none file://$PWD/../up .")
    before = contents(project, with_git=True)
    assert listed(job("git checkout -q HEAD^ a; grep -qx 20 a")[0]) == "modified a"
    assert contents(project, with_git=True) == before


def test_a_filter_that_needs_nothing_still_runs_in_a_copy(project, job):
    sh(project, FILTER)
    job(f"echo new > 'n %.big'; {COMMIT}; git show 'HEAD:n %.big' | grep -qx NEW")
    assert listed(job("echo x > a.big; git checkout -q a.big; grep -qx content a.big")[0]) == ""


@pytest.mark.parametrize("disk", ["the same", "another", "another, too large"])
def test_every_store_that_a_copy_reads_is_listed(disk, project, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "another disk")

    sh(tmp_path, f"mkdir 'ü\"p'; cd 'ü\"p'; {REPOSITORY}; git gc -q; git clone -qs . ../middle")
    sh(tmp_path, r"""printf '%s\n' '# x' '"../../../\303\274\"p/.git/objects"' > alternates""")
    sh(tmp_path, "mv alternates middle/.git/objects/info; git clone -qs middle project")
    if disk != "the same":
        monkeypatch.setattr(os, "link", refuse)
    if "large" in disk:
        monkeypatch.setattr(stores, "MAX_COPIED_BYTES", 0)
    listed = Repository.at(project).clone_beside(tmp_path / "copy", Path, tmp_path / "kept")
    users = [tmp_path / name / ".git/objects" for name in ("project", "middle", 'ü"p')]
    assert set(listed) == {tmp_path / "kept/objects", *users}
    if "large" not in disk:
        shutil.rmtree(users[-1])
    sh(tmp_path / "copy", 'test -z "$(git fsck 2>&1)"')
