"""A package registry for pip, uv and npm on loopback, with tiny packages that tests publish."""

import base64
import hashlib
import io
import json
import re
import socket
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

from .loopback import LoopbackServer


class PackageIndex(LoopbackServer):
    """Serves Python's simple API below `/simple/`, and npm's at the root.

    It also answers as an HTTP proxy would for any host, so that it can stand for a public registry.
    `downloads` has the name of each package file that was asked for.
    """

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(_Handler, listener)
        self.pages: dict[str, bytes] = {}
        self.downloads: list[str] = []

    def add_wheel(self, file: Path) -> None:
        self._add_wheel(file.name, file.read_bytes())

    def add_python(self, name: str, source: str, script: str | None = None) -> None:
        """Publish version 1.0 of a module. `script` names a program that calls its `main`."""
        info, archive = f"{name}-1.0.dist-info", io.BytesIO()
        files = {
            f"{name}.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{script} = {name}:main\n"
            * bool(script),
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        with zipfile.ZipFile(archive, "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
        self._add_wheel(f"{name}-1.0-py3-none-any.whl", archive.getvalue())

    def add_npm(self, name: str, source: str, *, url: str | None = None) -> None:
        """Publish version 1.0.0 of a package whose one file is also its program."""
        manifest, archive = (
            {"name": name, "version": "1.0.0", "bin": {name: "index.js"}},
            io.BytesIO(),
        )
        with tarfile.open(fileobj=archive, mode="w:gz") as tarball:
            for path, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
                member = tarfile.TarInfo(f"package/{path}")
                member.size, member.mode = len(text.encode()), 0o755
                tarball.addfile(member, io.BytesIO(text.encode()))
        self.pages[file := f"/files/{name}-1.0.0.tgz"] = archive.getvalue()
        digest = base64.b64encode(hashlib.sha512(self.pages[file]).digest()).decode()
        dist = {"tarball": (url or self.url) + file, "integrity": f"sha512-{digest}"}
        versions = {"1.0.0": manifest | {"dist": dist}}
        page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(page).encode()

    def _add_wheel(self, name: str, content: bytes) -> None:
        project = re.sub(r"[_.]", "-", name.partition("-")[0])
        self.pages[f"/files/{name}"] = content
        link = f'<a href="/files/{name}#sha256={hashlib.sha256(content).hexdigest()}">{name}</a>'
        self.pages[f"/simple/{project}/"] = f"<!DOCTYPE html>{link}".encode()


class _Handler(BaseHTTPRequestHandler):
    server: PackageIndex

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if (content := self.server.pages.get(path)) is None:
            self.send_error(404)
            return
        is_file = path.startswith("/files/")
        self.server.downloads += [Path(path).name] * (is_file and self.command == "GET")
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if "/simple/" in path else "application/json")
        self.send_header("Content-Length", str(len(content)))
        # As on a real registry, a file never changes, but the list of a package's files does.
        self.send_header("Cache-Control", "max-age=999999, immutable" if is_file else "max-age=0")
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass
