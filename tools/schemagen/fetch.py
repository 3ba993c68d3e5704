"""The one pinned artifact that the types come from."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PACKAGE = "@agentclientprotocol/sdk@2.14.0"
MEMBER = "package/schema/v1/schema.json"
SHA256 = "9884967c09cb05f9711b350cfade59fd6517536e6348912c8b0e14ae3e8e446e"


def fetch_schema(target: Path) -> Path:
    """Put the schema at `target`, unless it is there already."""
    if target.exists() and _is_pinned(target.read_bytes()):
        return target
    if not shutil.which("npm"):
        sys.exit(f"The schema comes from the npm package {PACKAGE}. Install Node.js to fetch it.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            member = archive.extractfile(MEMBER)
            schema = member.read() if member else b""
    if not _is_pinned(schema):
        sys.exit(f"{MEMBER} in {PACKAGE} does not have the pinned sha256.")
    target.parent.mkdir(exist_ok=True)
    target.write_bytes(schema)
    return target


def _is_pinned(schema: bytes) -> bool:
    return hashlib.sha256(schema).hexdigest() == SHA256
