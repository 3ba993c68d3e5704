"""Where a catalog binary is unpacked. The place follows from its id and version alone."""

from pathlib import Path


def download_folder(state: Path, registry_id: str, version: str) -> Path:
    from urllib.parse import quote

    return state / "downloads" / f"{quote(registry_id, safe='')}@{quote(version, safe='')}"


def delete_download(folder: Path) -> None:
    """Move it aside first: a folder under its own name is always a whole one."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as aside:
        folder.rename(Path(aside, "old"))
