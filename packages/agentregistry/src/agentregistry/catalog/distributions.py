"""The ways in which a catalog entry is launched: a pinned package, or a binary to install."""

import os
import re
import shutil
import sys
from hashlib import sha256
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agentregistry.catalog.http import CatalogError, Progress, fetch
from agentregistry.catalog.index import Entry, this_platform
from agentregistry.catalog.unpack import inside, unpack
from agentregistry.downloads import delete_download
from agentregistry.folders import writing_in
from agentregistry.locks import exclusive
from agentregistry.values import EnvName, FilledText, HttpUrl, Text, explain

MAX_DOWNLOAD_BYTES = 1 << 30
SILENCE_SECONDS = 30

_HOW_TO_GET = {
    "npx": "It comes with Node.js: https://nodejs.org/en/download",
    "uvx": "It comes with uv: https://docs.astral.sh/uv/getting-started/installation/",
}
# A package's name (with its npm scope or Python extras), then perhaps the versions it may have.
_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*(?:\[[\w.,-]+\])?) *([@=<>~!][^:/]*)?")
_EXACT = {"npx": r"@v?\d+\.\d+\.\d+[\w.+-]*", "uvx": r"(@|==) *\d[\w.!+-]*"}


class _Distribution(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    args: list[Text] | None = None
    env: dict[EnvName, Text] | None = None


class Package(_Distribution):
    launcher: str
    # A leading dash would make it an option of the launcher.
    package: Text = Field(pattern=r"^[@\w]")

    def argv(self, version: str) -> list[str]:
        package = self.package
        match = _PACKAGE.fullmatch(package)
        if match and not re.fullmatch(_EXACT[self.launcher], match[2] or ""):
            package = f"{match[1]}{'@' if self.launcher == 'npx' else '=='}{version}"
        unattended = ["-y"] if self.launcher == "npx" else []
        return [self.launcher, *unattended, package, *(self.args or ())]


class Binary(_Distribution):
    archive: HttpUrl
    cmd: FilledText
    sha256: str | None = Field(None, pattern=r"^[0-9A-Fa-f]{64}$")

    def argv(self, folder: Path) -> list[str]:
        return [str(inside(folder, self.cmd)), *(self.args or ())]

    def install(self, folder: Path, progress: Progress | None) -> None:
        """Make `folder` appear whole or not at all. One that is there already is kept."""
        staging = folder.with_name(f".partial-{folder.name}")
        with exclusive(folder.parent.parent / "locks" / folder.name), writing_in(folder.parent):
            if inside(folder, self.cmd).is_file():
                return
            shutil.rmtree(staging, ignore_errors=True)  # Left by a process that was killed.
            try:
                self._fill(staging, progress)
                if folder.exists():
                    delete_download(folder)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def _fill(self, staging: Path, progress: Progress | None) -> None:
        # A file with no name vanishes however this process ends.
        with TemporaryFile(dir=staging.parent) as download:
            digest = sha256()
            for piece in fetch(
                self.archive,
                max_bytes=MAX_DOWNLOAD_BYTES,
                silence=SILENCE_SECONDS,
                progress=progress,
            ):
                digest.update(piece)
                download.write(piece)
            if self.sha256 and digest.hexdigest() != self.sha256.lower():
                raise CatalogError(
                    f"the download's sha256 is {digest.hexdigest()}, "
                    f"but the catalog says {self.sha256.lower()}"
                )
            download.seek(0)
            staging.mkdir()
            unpack(download, PurePosixPath(urlsplit(self.archive).path).name, staging, self.cmd)
        command = inside(staging, self.cmd)
        if not command.is_file():
            raise CatalogError(f"the archive does not hold its command, {self.cmd!r}")
        command.chmod(0o755)


def choose(entry: Entry) -> Binary | Package:
    """The first of an entry's distributions that can run here."""
    obstacles = []
    for kind in entry.kinds:
        details = entry.distribution[kind]
        try:
            if kind == "binary":
                return Binary.model_validate(details[this_platform()])
            package = Package.model_validate(
                details | {"launcher": kind} if isinstance(details, dict) else details
            )
        except ValidationError as error:
            obstacles.append(f"its {kind} entry in the catalog is faulty ({explain(error)}).")
            continue
        # The same places in which a host looks for a command.
        places = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        if shutil.which(kind, path=places):
            return package
        obstacles.append(f"it needs `{kind}`, which is not on PATH. {_HOW_TO_GET[kind]}")
    if not obstacles:
        binaries = entry.distribution.get("binary")
        offered = ", ".join(binaries if isinstance(binaries, dict) else entry.distribution)
        obstacles.append(f"it has nothing for {this_platform()} (offered: {offered or 'none'}).")
    raise CatalogError(
        f"cannot add {entry.id}: {' Also, '.join(obstacles)}", hint=("add_by_command",)
    )
