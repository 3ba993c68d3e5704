import os
import subprocess
import sys
from pathlib import Path

import pytest

from agenthost.errors import FileRefused, OutsideFolders
from agenthost.local.files import MAX_TEXT_BYTES, read_text, write_text
from agenthost.local.folders import Folders


@pytest.fixture
def app(tmp_path):
    for name in ("app", "app-other"):
        (tmp_path / name).mkdir()
    (tmp_path / "app-other" / "secret").write_text("secret")
    (tmp_path / "app" / "out").symlink_to("../app-other")
    (tmp_path / "app" / "dangling").symlink_to("../new")
    (tmp_path / "app" / "loop").symlink_to("loop")
    return tmp_path / "app"


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../app-other/secret", "out/secret", "out/../x", "dangling", "new/../out/secret"),
        *("loop", "loop/a", "loop/../out/secret", "a\0b", "\ud800", "/", "a/" * 3000),
    ],
    ids=lambda path: ascii(path[:30]),
)
def test_refused_paths(app, path):
    with pytest.raises(OutsideFolders):
        Folders(app).confine(path)
    assert not Folders(app).contains(path)


def test_confined_paths_are_resolved(app):
    (app.parent / "alias").symlink_to(app)
    folders = Folders(app.parent / "alias", app / "out")
    assert (folders.cwd, folders.roots) == (app, (app, app.parent / "app-other"))
    assert folders.confine("a/../b/c") == folders.confine(app.parent / "alias/b/c") == app / "b/c"
    assert folders.confine("out/secret") == app.parent / "app-other" / "secret"
    assert folders.contains(app)


@pytest.mark.parametrize(
    ("line", "limit", "text"),
    [
        (None, None, "a\r\nb\r\f\u2028b\nc"),
        (2, None, "b\r\f\u2028b\nc"),
        (None, 1, "a\r\n"),
        (2, 1, "b\r\f\u2028b\n"),
        (0, 1, "a\r\n"),
        (3, 2**64, "c"),
        (2**64, None, ""),
        (1, 0, ""),
    ],
)
def test_lines(tmp_path, line, limit, text):
    (tmp_path / "f").write_bytes("a\r\nb\r\f\u2028b\nc".encode())
    assert read_text(tmp_path / "f", line, limit) == text


def test_bytes_survive_a_round_trip(tmp_path):
    original = "\ufeffcafé\r\nb\n\r".encode()
    (tmp_path / "a").write_bytes(original)
    write_text(tmp_path / "new" / "deep" / "b", read_text(tmp_path / "a"))
    assert (tmp_path / "new" / "deep" / "b").read_bytes() == original


@pytest.mark.parametrize("name", ["none", "none/deeper"])
def test_a_missing_file(tmp_path, name):
    with pytest.raises(FileNotFoundError) as caught:
        read_text(tmp_path / name)
    assert caught.value.filename == str(tmp_path / name)


def test_only_unicode_text(tmp_path):
    (tmp_path / "f").write_bytes(b"caf\xe9")
    with pytest.raises(FileRefused, match="not UTF-8"):
        read_text(tmp_path / "f")
    with pytest.raises(FileRefused, match="not valid Unicode"):
        write_text(tmp_path / "f", "\ud800")
    assert (tmp_path / "f").read_bytes() == b"caf\xe9"


def test_only_regular_files(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path / "fifo", tmp_path, Path(os.devnull)):
        with pytest.raises(FileRefused):
            read_text(path)
    for path in (tmp_path / "fifo", tmp_path):
        with pytest.raises(FileRefused):
            write_text(path, "x")


def test_a_large_file_is_read_only_in_parts(tmp_path):
    (tmp_path / "f").write_text("first\n" + "x" * (MAX_TEXT_BYTES + 1) + "\nlast")
    assert read_text(tmp_path / "f", limit=1) == "first\n"
    assert read_text(tmp_path / "f", line=3) == "last"
    for limit in (None, 3):
        with pytest.raises(FileRefused, match="limit of 10 MiB"):
            read_text(tmp_path / "f", limit=limit)
    with pytest.raises(FileRefused, match="limit of 10 MiB"):
        write_text(tmp_path / "f", "x" * (MAX_TEXT_BYTES + 1))


def test_modes(tmp_path):
    file = tmp_path / ("n" * 255)
    umask = os.umask(0o027)
    try:
        write_text(file, "new")
        assert file.stat().st_mode & 0o777 == 0o640
        file.chmod(0o755)
        write_text(file, "kept")
        assert file.stat().st_mode & 0o777 == 0o755
    finally:
        os.umask(umask)
    file.chmod(0o444)
    with pytest.raises(FileRefused, match="read-only"):
        write_text(file, "lost")
    assert file.read_text() == "kept"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "f").write_text("old")
    program = (
        "import pathlib, resource, sys; from agenthost.local.files import write_text;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10));"
        "write_text(pathlib.Path(sys.argv[1]), 'x' * 100)"
    )
    run = subprocess.run([sys.executable, "-c", program, tmp_path / "f"], capture_output=True)
    assert b"File too large" in run.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"f": "old"}


@pytest.mark.parametrize(("name", "link"), [("sub/secret", "sub"), ("file", "file")])
def test_a_symlink_made_after_confining_is_not_followed(app, name, link):
    path = Folders(app).confine(name)
    (app / link).symlink_to("../app-other" if link == "sub" else "../app-other/secret")
    with pytest.raises((OSError, FileRefused)):
        read_text(path)
    with pytest.raises((OSError, FileRefused)):
        write_text(path, "changed")
    assert (app / "out" / "secret").read_text() == "secret"
