"""Remembers which contents of a folder's project file the user has approved.

An approval is of what the file means, and not of its bytes. So it survives a new comment, or
a change of line endings. It is lost if a value changes, if a symlink makes one of the paths lead
elsewhere, or if the policy file that it names is edited.
"""

import json
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from agenthost.jobs.project.file import KEYS, ProjectFile
from agenthost.patches.cache import key_of
from agenthost.policy.file import MAX_FILE_BYTES
from agentregistry import state_folder
from agentregistry.toolkit import read_at_most, write_json

VERSION = 1
REMEMBERED = 16
"""How many approvals a folder keeps. The file may differ between branches, and the user should not
be asked again on each switch.
"""


def fingerprint_of(file: ProjectFile) -> str:
    """A digest of all that an approval covers."""
    elsewhere = {key: paths for key in file.values if (paths := redirected(file, key))}
    rules = b""
    with suppress(OSError):
        if (policy := file.values.get("policy")) and policy.is_file():
            rules = read_at_most(policy, MAX_FILE_BYTES + 1)
    meaning = [file.stated, elsewhere, sha256(rules).hexdigest()]
    return sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()


def redirected(file: ProjectFile, key: str) -> list[str]:
    """The real places of those of a key's paths that lead through a symlink."""
    if key not in file.values or not (kind := KEYS[key].type).is_path:
        return []
    paths = file.values[key] if kind.repeats else [file.values[key]]
    return [real for path in paths if (real := os.path.realpath(path)) != os.path.normpath(path)]


def is_approved(root: Path, fingerprint: str) -> bool:
    return fingerprint in _approved_in(root)


def approve(root: Path, fingerprint: str) -> None:
    if fingerprint not in (earlier := _approved_in(root)):
        approved = [*earlier, fingerprint][-REMEMBERED:]
        write_json(approvals_file(root), {"version": VERSION, "root": root, "approved": approved})


def approvals_file(root: Path) -> Path:
    return state_folder() / "approvals" / f"{key_of(root)}.json"


def _approved_in(root: Path) -> list[str]:
    """A record that is damaged, or of a later version, approves nothing."""
    with suppress(OSError, ValueError):
        match json.loads(approvals_file(root).read_bytes()):
            case {"version": 1, "root": stored, "approved": list(found)} if stored == str(root):
                return found
    return []
