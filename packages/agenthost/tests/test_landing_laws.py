"""Laws that hold for any tree and any change, tried on random ones, also with a fault at each step.

For a long run, set LANDING_SEEDS to a number of seeds, and select the slow tests.
"""

import errno
import os
import random
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from agenthost import PatchError, Policy
from agenthost.history.record import Facts, Record
from agenthost.jobs.saved_job import land_record
from agenthost.patches import merging, snapshots, transfer
from agenthost.patches.cache import SnapshotCache, key_of
from agenthost.patches.versions import open_versions
from agenthost.workplaces.opening import create_workplace
from agenthost.workplaces.terms import Terms
from agentregistry import StorageError

SEEDS = int(os.environ.get("LANDING_SEEDS", "80"))
LARGE = 3000
NAMES = ("a", "b", "d", "x.ign")


@dataclass(frozen=True)
class Entry:
    content: bytes | str | None
    """Bytes for a file, a target for a symlink, and None for a folder."""
    mode: int


def tree_of(folder):
    tree = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            content = None
            if path.is_symlink() or path.is_file():
                content = str(path.readlink()) if path.is_symlink() else path.read_bytes()
            tree[str(path.relative_to(folder))] = Entry(content, stat.S_IMODE(path.lstat().st_mode))
    return tree


def files_of(tree):
    return {path: entry for path, entry in tree.items() if entry.content is not None}


def contents_of(tree):
    return {entry.content for entry in files_of(tree).values()}


class Editor:
    """Makes random changes to a folder, and follows no link in doing so."""

    def __init__(self, chance, outside):
        self._chance, self._outside, self._serial = chance, outside, count()

    def change(self, folder, times):
        kinds = [self._write] * 3 + [self._edit] * 4 + [self._link, self._remove, self._move] * 2
        for _ in range(times):
            self._chance.choice([*kinds, self._chmod, self._chmod, self._mkdir])(folder)

    def _free_place(self, folder):
        path = folder
        for name in self._chance.choices(
            NAMES, [4, 4, 4, 1], k=self._chance.choice([1, 1, 2, 2, 3])
        ):
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(mode=self._chance.choice([0o755, 0o755, 0o700]), exist_ok=True)
            path /= name
        self._delete(path)
        return path

    def _any(self, folder, wanted=lambda entry: True):
        paths = sorted(p for p, entry in tree_of(folder).items() if wanted(entry) and p[0] != ".")
        return folder / self._chance.choice(paths) if paths else None

    def _delete(self, path):
        is_folder = path.is_dir() and not path.is_symlink()
        shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)

    def _write(self, folder):
        mark = b"file %d\n" % next(self._serial)
        alike = b"".join(b"line %d\n" % (number % 6) for number in range(18))
        content = self._chance.choices([alike + mark, b"\0" + mark, mark * LARGE], [8, 1, 1])[0]
        (path := self._free_place(folder)).write_bytes(content)
        path.chmod(self._chance.choice([0o644, 0o644, 0o600, 0o755]))

    def _edit(self, folder):
        if path := self._any(folder, lambda entry: isinstance(entry.content, bytes)):
            lines = path.read_bytes().splitlines(keepends=True)
            lines.insert(self._chance.randrange(len(lines) + 1), b"edit %d\n" % next(self._serial))
            path.write_bytes(b"".join(lines))

    def _link(self, folder):
        self._free_place(folder).symlink_to(
            self._chance.choice([self._outside, "d", "..", "nowhere"])
        )

    def _remove(self, folder):
        if path := self._any(folder):
            self._delete(path)

    def _move(self, folder):
        if path := self._any(folder):
            aside = path.rename(folder / ".moving")
            aside.rename(self._free_place(folder))

    def _chmod(self, folder):
        if path := self._any(folder, lambda entry: isinstance(entry.content, bytes)):
            path.chmod(self._chance.choice([0o600, 0o640, 0o644, 0o700, 0o755]))

    def _mkdir(self, folder):
        self._free_place(folder).mkdir()


class Case:
    """A random repository with uncommitted work, and a job whose agent has changed it at random."""

    def __init__(self, seed, place, *, copy):
        self.chance, self.state = random.Random(seed), place / "state"
        self.root, self.outside = place / "beside/project", place / "outside"
        self.root.mkdir(parents=True)
        # A step that followed a link to there would find files of the names that the patch has.
        for name in ("a", "b/a", "b/b", "d/a", "d/d"):
            (self.outside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.outside / name).touch(0o640)
        self.editor = Editor(self.chance, self.outside)
        self.editor.change(self.root, 14)
        (self.root / ".gitignore").write_text("*.ign\n")
        self.git("git init -q; git add -A; git -c maintenance.auto=false commit -qm start")
        self.committed = contents_of(
            {p: e for p, e in tree_of(self.root).items() if ".ign" not in p}
        )
        self.editor.change(self.root, self.chance.choice([0, 2, 4]))
        self.start, self._elsewhere = tree_of(self.root), self._outside_now()
        self._run_job(copy)

    def _run_job(self, copy):
        record = self.record = Record(self.state, "0123456789ab")
        terms = Terms("copy" if copy else "folder", self.root)
        record.save_facts(
            Facts("", "", {}, "2026", str(self.root), terms, record.id if copy else None)
        )
        cache = SnapshotCache(self.state, key_of(self.root))
        workplace = create_workplace(record.workplace_folder, terms, cache, ())
        if copy and self.chance.random() < 0.15:
            self.git("git checkout -q .; git clean -qfd", workplace.files)
        self.editor.change(workplace.files, self.chance.randrange(1, 6))
        self.agents = tree_of(workplace.files)
        review = workplace.review(Policy("all"), self.root, lambda _: False)
        record.save_changes(workplace.save_patch(review, record.folder, record.sortable_name))
        # From here on, the record must do without the copy and the cache.
        shutil.rmtree(record.workplace_folder)
        cache.drop()
        self.patched = {path for file in record.changes.files if file.kept for path in file.paths}

    def git(self, line, folder=None):
        subprocess.run(["sh", "-ec", line], cwd=folder or self.root, check=True)

    def land(self, **how):
        """Apply or undo, and hold the outcome to the laws of every landing. False if it refused."""
        before, has_landed = tree_of(self.root), True
        try:
            land_record(self.record, **how)
        except PatchError as error:
            print(how, error)  # This is shown if the test fails.
            has_landed = False
        after = tree_of(self.root)
        assert has_landed or after == before
        assert not [path for path in after if ".contenox" in path]
        self.assert_nothing_is_lost(before)
        return has_landed

    def assert_nothing_is_lost(self, before):
        assert self._outside_now() == self._elsewhere
        saved = contents_of(tree_of(self.state / "replaced"))
        assert contents_of(before) <= contents_of(tree_of(self.root)) | self.committed | saved

    def in_the_record(self):
        found = contents_of(tree_of(self.record.folder / "left-out"))
        with (
            suppress(FileNotFoundError),
            open_versions(self.record.folder / "versions.zip") as zipped,
        ):
            for version in (each for each in zipped.index.stages[-1].values() if each.id):
                content = zipped.read(version)
                found.add(content.decode() if stat.S_ISLNK(version.mode) else content)
        return found

    def _outside_now(self):
        times = {path: path.lstat().st_ctime_ns for path in self.outside.rglob("*")}
        return tree_of(self.outside), times, os.listdir(self.root.parent)  # noqa: PTH208


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for module in (snapshots, merging, transfer):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", LARGE)
    usual = os.umask(0o022)
    yield
    os.umask(usual)


def seeds(quick, *, once_failed):
    slow = [once_failed, *(seed for seed in range(quick, SEEDS) if seed != once_failed)]
    return [*range(quick), *slow_cases(slow, in_ci=30)]


def slow_cases(seeds, *, in_ci):
    """CI runs the first few. Whoever sets the number of seeds gets them all."""
    in_ci = len(seeds) if "LANDING_SEEDS" in os.environ else in_ci
    return [
        pytest.param(seed, marks=[pytest.mark.slow, *[pytest.mark.exhaustive] * (number >= in_ci)])
        for number, seed in enumerate(seeds)
    ]


def marks_in(tree):
    """The lines that edits have added. Each is unique."""
    texts = (entry.content for entry in tree.values() if isinstance(entry.content, bytes))
    return {line for text in texts for line in text.splitlines() if line.startswith(b"edit")}


@pytest.mark.parametrize("seed", seeds(8, once_failed=1190))
def test_a_copys_patch_lands_whole_or_not_at_all_and_is_undone_exactly(seed, tmp_path):
    case = Case(seed, tmp_path, copy=True)
    assert (
        contents_of(case.agents) <= case.in_the_record() | contents_of(case.start) | case.committed
    )
    case.editor.change(case.root, case.chance.choice([0, 0, 1, 3]))
    before = tree_of(case.root)
    if not (case.land() or case.land(force=True)):
        # Unless the user has been at work, only a file that no patch holds can be in the way.
        assert before != case.start or any(
            ".ign" in path or len(entry.content) > LARGE for path, entry in files_of(before).items()
        )
        return
    after, agents, start = files_of(tree_of(case.root)), files_of(case.agents), files_of(case.start)
    users = {p for p in {*start, *before} if start.get(p) != files_of(before).get(p)}
    renamed = {f.path for f in case.record.changes.files if f.old_path in users}
    left_out = tuple(case.record.saved_changes.left_out)
    for path in {*start, *agents, *after} - renamed:
        if path not in case.patched:
            assert after.get(path) == files_of(before).get(path) or is_in_the_way(path, after)
            is_apart = ".ign" in path or path.startswith(left_out)
            assert is_apart or is_as_wanted(start.get(path), agents.get(path), start.get(path))
        elif path not in users:
            assert is_as_wanted(after.get(path), agents.get(path), start.get(path))
    stayed = {path: entry for path, entry in before.items() if not is_in_the_way(path, after)}
    assert marks_in(stayed) - marks_in(case.start) <= marks_in(after)
    assert case.land(reverse=True)
    assert tree_of(case.root) == before


def is_in_the_way(path, files):
    """Whether a file cannot be at `path`, given these others. `--force` then removes it."""
    return any(path.startswith(f"{each}/") or each.startswith(f"{path}/") for each in files)


def is_as_wanted(landed, agents, was):
    """A file has the agent's content and mode, except that its access is no wider than it was."""
    if not (landed and agents):
        return landed == agents
    if landed.content != agents.content or (landed.mode ^ agents.mode) & 0o700:
        return False
    if was and isinstance(was.content, bytes) and isinstance(landed.content, bytes):
        return landed.mode & 0o044 == agents.mode & was.mode & 0o044
    return landed.mode & ~agents.mode == 0


@pytest.mark.parametrize("seed", seeds(6, once_failed=212))
def test_a_job_in_place_is_undone_to_the_bytes_and_the_modes(seed, tmp_path):
    case = Case(seed, tmp_path, copy=False)
    start, agents = files_of(case.start), files_of(case.agents)
    named = tuple(file.path for file in case.record.changes.files if not file.kept)
    for path in {*start, *agents} - case.patched:
        assert start.get(path) == agents.get(path) or path.startswith(named) or ".ign" in path
    if not (case.land(reverse=True) or case.land(reverse=True, force=True)):
        assert any(".ign" in path or len(entry.content) > LARGE for path, entry in agents.items())
        return
    undone = files_of(tree_of(case.root))
    for path in {*start, *agents, *undone}:
        wanted = (start if path in case.patched else agents).get(path)
        assert undone.get(path) == wanted or is_in_the_way(path, undone)
    assert case.land(force=True)
    removed = {path for path in agents.keys() - case.patched if is_in_the_way(path, undone)}
    assert files_of(tree_of(case.root)) == {p: agents[p] for p in agents.keys() - removed}


def outcome_with(fault, step, work):
    """Do `work` in a child that meets `fault` at its nth change to a disk.

    Gives "done", "refused" or "killed", with "unharmed" in place of "done" if it has fewer steps.
    """
    steps, freed = count(), 0

    def meddle(event, args):
        nonlocal freed
        writes = event == "open" and isinstance(args[2], int) and args[2] & os.O_CREAT
        takes_space = writes or event in ("os.mkdir", "os.symlink")
        if not (takes_space or event in ("os.rename", "os.remove", "os.rmdir")):
            return
        if (fault == "kill" or takes_space) and next(steps) >= step:
            if fault == "kill":
                os.kill(os.getpid(), 9)
            if not freed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            freed -= 1
        freed += event in ("os.remove", "os.rmdir")

    if (child := os.fork()) == 0:
        code = 3
        try:
            sys.addaudithook(meddle)
            work()
            code = int(next(steps) > step)
        except (PatchError, StorageError):
            code = 2
        finally:
            os._exit(code)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "unharmed", 1: "done", 2: "refused", -9: "killed"}[status]


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize("reverse", [False, True], ids=["apply", "undo"])
@pytest.mark.parametrize("seed", slow_cases(range(SEEDS // 40), in_ci=1))
def test_a_fault_at_any_step_leaves_all_or_nothing(seed, reverse, fault, tmp_path):
    for number in count(seed * 1000):
        case = Case(number, tmp_path / str(number), copy=True)
        trees = [tree_of(case.root)]
        if len(case.patched) > 3 and case.land(force=True):
            break
    trees.append(tree_of(case.root))
    (before, after), met_halfway = trees[::-1] if reverse else trees, 0
    for step in count():
        assert case.land(reverse=not reverse, force=True) and tree_of(case.root) == before
        outcome = outcome_with(
            fault, step, lambda: land_record(case.record, reverse=reverse, force=True)
        )
        if outcome == "unharmed":
            break
        is_halfway = tree_of(case.root) not in (before, after)
        met_halfway += is_halfway or outcome == "refused"
        if outcome == "killed" and not transfer.interrupted(case.state):
            transfer.tidy_completed(case.state)
        if outcome != "killed" or not transfer.interrupted(case.state):
            is_done = case.record.changes.applied != reverse
            assert tree_of(case.root) == (after if is_done else before)
            assert outcome == "killed" or is_done == (outcome == "done")
        # Either command is a cure, and each is tried in turn.
        land_record(case.record, reverse=(cure := step % 2 == 0), force=True)
        assert tree_of(case.root) == trees[not cure]
        assert (case.record.changes.applied, transfer.interrupted(case.state)) == (not cure, [])
        case.assert_nothing_is_lost(trees[0])
    assert met_halfway > 3
