"""Packs a folder's files into one value, to send to a batch's worker on another machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agenthost.errors import PatchError
from agenthost.patches.baseline import Baseline
from agenthost.patches.git import PrivateGit

MAX_PACKED_BYTES = 512 * 1024**2
_AS_US = ("-c", "user.name=Contenox", "-c", "user.email=contenox@localhost")


@dataclass(frozen=True)
class PackedFolder:
    """A git pack with one tree, and no history."""

    name: str
    object_format: str
    tree: str
    ignore_rules: bytes
    left_out: Sequence[str]
    """Files that git cannot hold, such as very large ones."""
    pack: bytes = field(repr=False)

    @classmethod
    def of(cls, baseline: Baseline) -> "PackedFolder":
        """The files as they were when the baseline was taken."""
        git, tree = baseline.git, baseline.start.tree
        pack = git("pack-objects", "--quiet", "--revs", "--stdout", given=f"{tree}\n".encode())
        if len(pack) > MAX_PACKED_BYTES:
            limit = f"the limit of {MAX_PACKED_BYTES // 1024**2} MiB, compressed"
            raise PatchError(
                f"{baseline.root} is past {limit}, for a folder that is sent to a worker; "
                "make it smaller, or run the batch on this machine"
            )
        rules, name = (git.folder / "info/exclude").read_bytes(), baseline.root.name or "root"
        return cls(name, baseline.object_format, tree, rules, list(baseline.start.left_out), pack)

    def unpack(self, parent: Path) -> Path:
        """Make a repository in `parent` whose one commit has the files. Returns its root."""
        root = parent / self.name
        git = PrivateGit(root / ".git", root).create(self.object_format, self.ignore_rules)
        git("index-pack", "--stdin", given=self.pack)
        git("read-tree", "--reset", "-u", self.tree)
        commit = git(*_AS_US, "commit-tree", "-m", "Start of the task", self.tree)
        git("symbolic-ref", "HEAD", "refs/heads/main")
        git("update-ref", "HEAD", commit.decode().strip())
        return root
