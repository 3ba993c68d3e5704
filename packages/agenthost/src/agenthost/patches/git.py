"""Runs git without running any program that an agent could have planted for it.

A repository's config and attributes can name programs: hooks, filters, a file monitor. They can
also rewrite line ends. So every command that reads or writes a file's content goes through a
`PrivateGit`, which ignores the repository's config and attributes and treats files as plain bytes.
It has an index of its own: the user's holds files as git would commit them, not as they are.
"""

import os
import re
import selectors
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self, TypeVar

from agenthost.errors import PatchError
from agenthost.local.folders import outside_of
from agenthost.threads import check_cancelled, in_thread

T = TypeVar("T")
Outcome = Callable[[], tuple[bytes, str]]
"""Waits for git to exit and returns its stdout and stderr, or raises `GitFailed`."""

SET_ENTRIES = ("update-index", "--replace", "-z", "--index-info")

_OLDEST = (2, 34)
_INSTALL = "install version {}.{} or later".format(*_OLDEST)
_POLL_SECONDS = 0.05
_NO_CONVERSIONS = "* -text -crlf -eol -filter -ident -working-tree-encoding !diff !merge\n"


async def on_disk(work: Callable[[], T]) -> T:
    """Like `in_thread`, but a failure of the disk is raised as a `PatchError`."""
    try:
        return await in_thread(work)
    except OSError as error:
        raise unusable(error) from error


def unusable(error: OSError) -> PatchError:
    return PatchError(f"cannot use {error.filename or 'the disk'}: {error.strerror or error}")


@contextmanager
def start_git(
    root: Path,
    args: Sequence[str | Path],
    settings: Mapping[str, str],
    given: bytes = b"",
    umask: int = -1,
) -> Iterator[Outcome]:
    """Start git, and yield a function that waits for its output. It is ended with the block.

    `root` is the user's folder. `settings` are variables, which replace all inherited `GIT_*` ones.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    program, env["PATH"] = _find_git(root, os.environ.get("PATH", ""))
    # With files for the other two streams, reading stdout alone cannot deadlock.
    with TemporaryFile() as stdin, TemporaryFile() as stderr:
        os.pwrite(stdin.fileno(), given, 0)
        with subprocess.Popen(
            [program, *args],
            cwd=settings.get("GIT_WORK_TREE", root),
            env={**env, **settings, "LC_ALL": "C"},
            umask=umask,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,  # Keep Ctrl-C from reaching git: we decide what it stops.
        ) as process:

            def outcome() -> tuple[bytes, str]:
                output, code = _read_all(process), process.wait()
                stderr.seek(0)
                complaints = os.fsdecode(stderr.read())
                if code:
                    raise GitFailed(complaints.strip())
                return output, complaints

            try:
                yield outcome
            finally:
                process.terminate()  # Unlike SIGKILL, this lets git remove its lock files.


@lru_cache(16)
def _find_git(folder: Path, search_path: str) -> tuple[str, str]:
    """Return git's path and a PATH, both outside `folder`, where an agent could plant a git."""
    safe = os.pathsep.join([*filter(os.path.isabs, outside_of(folder, search_path)), os.defpath])
    if not (program := shutil.which("git", path=safe)):
        raise PatchError(f"there is no git on PATH; {_INSTALL}")
    _require_recent(program)
    return program, safe


@cache
def _require_recent(program: str) -> None:
    said = subprocess.run([program, "version"], capture_output=True, check=False).stdout
    if (found := re.search(rb"(\d+)\.(\d+)", said)) and tuple(map(int, found.groups())) < _OLDEST:
        raise PatchError(f"{program} is of version {found[0].decode()}; {_INSTALL}")


class GitFailed(PatchError):
    def __init__(self, stderr: str) -> None:
        super().__init__(f"git failed: {stderr[-1000:]}")
        self.stderr = stderr


def _read_all(process: "subprocess.Popen[bytes]") -> bytes:
    assert process.stdout is not None
    output = bytearray()
    with selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            check_cancelled()
            if selector.select(_POLL_SECONDS):
                if not (piece := os.read(process.stdout.fileno(), 1024**2)):
                    return bytes(output)
                output += piece


@dataclass(frozen=True)
class PrivateGit:
    """Runs git with a git folder of ours, on the user's folder `root` or on a `copy` of it."""

    folder: Path
    root: Path
    copy: Path | None = None

    @property
    def work_tree(self) -> Path:
        return self.copy or self.root

    def create(self, object_format: str, ignore_rules: bytes, objects: Path | None = None) -> Self:
        """Create the git folder. With `objects`, it uses that object store in place of its own."""
        for name in ("refs", "info", *([] if objects else ["objects/info"])):
            (self.folder / name).mkdir(parents=True)
        if objects:
            (self.folder / "objects").symlink_to(objects)
        (self.folder / "HEAD").write_text("ref: refs/heads/none\n")
        (self.folder / "info/attributes").write_text(_NO_CONVERSIONS)
        (self.folder / "info/exclude").write_bytes(ignore_rules)
        settings = {
            "core.excludesFile": os.devnull,
            "core.protectNTFS": "false",  # Or a name such as `git~1` would be left out.
            "core.looseCompression": "1",
            "index.version": "4",  # It is the smallest, and so the quickest to write.
            "apply.whitespace": "nowarn",
        }
        write_config(self.folder, object_format, settings.items())
        return self

    def __call__(
        self, *args: str | Path, given: bytes = b"", umask: int = -1, index: Path | None = None
    ) -> bytes:
        """Run a command, and return its stdout. `given` is its stdin, and `index` another index."""
        with self.start(*args, given=given, umask=umask, index=index) as outcome:
            return outcome()[0]

    def start(
        self, *args: str | Path, given: bytes = b"", umask: int = -1, index: Path | None = None
    ) -> AbstractContextManager[Outcome]:
        settings = {
            "GIT_DIR": str(self.folder),
            "GIT_WORK_TREE": str(self.work_tree),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            **({"GIT_INDEX_FILE": str(index)} if index else {}),
        }
        return start_git(self.root, args, settings, given, umask)

    def for_paths(self, *args: str, paths: Iterable[str]) -> bytes:
        """Run a command that reads paths from its stdin, if there are any."""
        given = as_fields(paths)
        return self(*args, "-z", "--stdin", given=given) if given else b""

    def set_entries(self, entries: Iterable[tuple[str, str, str]]) -> None:
        self(*SET_ENTRIES, given=index_info(entries))

    def entries(self) -> list[tuple[str, str, str]]:
        """The mode, id and path of each entry of the index."""
        listed = (entry.split("\t", 1) for entry in fields(self("ls-files", "-z", "--stage")))
        return [(facts[:6], facts.split()[1], path) for facts, path in listed]

    def paths_in(self, tree: str) -> list[str]:
        return fields(self("ls-tree", "-r", "-z", "--name-only", tree))

    def write_tree(self) -> str:
        return self("write-tree").decode().strip()


def index_info(entries: Iterable[tuple[str, str, str]]) -> bytes:
    """The input of `SET_ENTRIES`, from each file's mode, id and path. A mode of 0 removes it."""
    return as_fields(f"{mode} {id}\t{path}" for mode, id, path in entries)


def as_fields(texts: Iterable[str]) -> bytes:
    """Join the input of a command that is run with `-z`."""
    return os.fsencode("".join(f"{text}\0" for text in texts))


def fields(output: bytes) -> list[str]:
    """Split the output of a command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def blobs_in(output: bytes) -> Iterator[bytes | None]:
    """Split the output of `cat-file --batch`. An object that is missing gives None."""
    start = 0
    while start < len(output):
        end = output.index(b"\n", start)
        size = output[start:end].split()[-1]
        yield output[end + 1 : end + 1 + int(size)] if size.isdigit() else None
        start = end + 1 + (int(size) + 1 if size.isdigit() else 0)


def write_config(git_folder: Path, object_format: str, settings: Iterable[tuple[str, str]]) -> None:
    needed = [("core.repositoryFormatVersion", "0" if object_format == "sha1" else "1")]
    needed += [("extensions.objectFormat", object_format)] if object_format != "sha1" else []
    lines = []
    for key, value in (*needed, *settings):
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        heading = f"{section} {_quoted(subsection)}" if subsection else section
        lines.append(f"[{heading}]\n\t{name} = {_quoted(value)}\n")
    (git_folder / "config").write_bytes(os.fsencode("".join(lines)))


def borrow_objects(objects: Path, lenders: Iterable[Path]) -> None:
    """Make `lenders` the alternates of an object store, so that it need not hold their objects."""
    (objects / "info").mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{_quoted(str(lender))}\n" for lender in lenders)
    draft = objects / "info" / os.urandom(8).hex()
    draft.write_bytes(os.fsencode(lines))
    draft.replace(objects / "info/alternates")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
