import io
import signal
import stat
import subprocess
import tarfile
import threading
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from agentregistry import AgentConfig, ConflictError
from agentregistry.catalog import CatalogError, Entry, declare, distributions, unpack
from agentregistry.catalog.index import this_platform

PROGRAM = b"#!/bin/sh\necho hello\n"


def tar(*members, compression="gz"):
    """A member is a name and its bytes, or a name, a link's target and its type."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content, *kind in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o4777
            if kind:
                info.type, info.linkname = kind[0], content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def zip_(*members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content, *link in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (stat.S_IFLNK if link else stat.S_IFREG | 0o4777) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def link(name, target):
    return name, target, tarfile.SYMTYPE


@pytest.fixture
def offer(site):
    def offer(file_name, body, **fields):
        binary = {"archive": site.put(file_name, body), "cmd": "./agent", **fields}
        return Entry(id="tiny", version="1.0", distribution={"binary": {this_platform(): binary}})

    return offer


def downloads(state):
    return [path.name for path in state.glob("downloads/*")]


LINKED = (("bin/real", PROGRAM), ("bin/helper", PROGRAM), link("agent", "bin/real"))
GOOD = {
    "a.tar.gz": tar(*LINKED),
    "a.TGZ?signed=1": tar(("./real", PROGRAM), ("agent", "./real", tarfile.LNKTYPE)),
    "a.tar.bz2": tar(*LINKED, compression="bz2"),
    "a.tbz2": tar(*LINKED, link("dangling", "nothing"), compression="bz2"),
    "a.zip": zip_(*LINKED),
    "a-1.0-linux": PROGRAM,
}


@pytest.mark.parametrize("file_name", GOOD)
def test_each_kind_of_archive_runs(registry, state, offer, file_name):
    body, seen = GOOD[file_name], []
    entry = offer(file_name, body, sha256=sha256(body).hexdigest().upper())
    agent = declare(registry, entry, progress=lambda *counts: seen.append(counts))
    assert subprocess.check_output([agent.config.command]) == b"hello\n"
    assert seen[-1] == (len(body), len(body))
    files = [path for path in (state / "downloads").rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o755}


AGENT = ("agent", PROGRAM)
BAD = {
    "parent.tgz": (tar(AGENT, ("../../../out", b"x")), "leads outside"),
    "parent.zip": (zip_(AGENT, ("../../../out", b"x")), "leads outside"),
    "link.tgz": (tar(AGENT, link("up", "../../.."), ("up/out", b"x")), "leads outside"),
    "link.zip": (zip_(link("agent", "../../contenox.db")), "leads outside"),
    "chain.tgz": (tar(AGENT, link("d/up", ".."), link("out", "d/up/..")), "leads outside"),
    "under.tgz": (tar(AGENT, link("here", "."), link("here/out", "..")), "cannot be unpacked"),
    "hard.tgz": (tar(("agent", "../../contenox.db", tarfile.LNKTYPE)), "leads outside"),
    "pipe.tgz": (tar(AGENT, ("pipe", "", tarfile.FIFOTYPE)), "not a file"),
    "empty.tgz": (tar(("other", b"")), "does not hold its command"),
    "cut.tgz": (tar(AGENT)[:60], "cannot be unpacked"),
    "page.zip": (b"<html>", "cannot be unpacked"),
    "missing.zip": (None, "404"),
    "dropped": (lambda handler: handler.answer(PROGRAM, claiming=999), "cannot fetch"),
    "huge": (lambda handler: handler.answer(PROGRAM, claiming=1 << 40), "limit of 1024 MiB"),
}


@pytest.mark.parametrize("file_name", BAD)
def test_a_bad_download_leaves_nothing(registry, state, offer, file_name):
    body, complaint = BAD[file_name]
    with pytest.raises(CatalogError, match=complaint):
        declare(registry, offer(file_name, body))
    assert (downloads(state), registry.agents.list()) == ([], [])
    assert list(state.parent.iterdir()) == [state]


def test_an_absolute_member_is_not_written(registry, offer, tmp_path):
    with pytest.raises(CatalogError, match="leads outside"):
        declare(registry, offer("a.tgz", tar(AGENT, (str(tmp_path / "out"), b"x"))))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [({"sha256": "0" * 64}, "sha256 is"), ({"cmd": "../../agent"}, "leads outside")],
)
def test_a_wrong_sum_or_command_is_refused(registry, state, offer, fields, complaint):
    with pytest.raises(CatalogError, match=complaint):
        declare(registry, offer("agent", PROGRAM, **fields))
    assert downloads(state) == []


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_MEMBERS"])
@pytest.mark.parametrize("file_name", ["a.zip", "a.tar.gz"])
def test_unpacking_is_capped(registry, state, offer, monkeypatch, limit, file_name):
    monkeypatch.setattr(unpack, limit, 2)
    with pytest.raises(CatalogError, match="limit"):
        declare(registry, offer(file_name, GOOD[file_name]))
    assert downloads(state) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_leaves_nothing(registry, state, offer, spawn, ending):
    over = threading.Event()
    stalled = offer("agent", lambda handler: (handler.answer(b"#!", claiming=99), over.wait()))
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from agentregistry.catalog import *\n"
        "declare(Registry.open(), Entry.model_validate_json(sys.argv[1]), progress=print)"
    )
    process = spawn(code, stalled.model_dump_json())
    try:
        assert process.stdout.readline() == "2 99\n"
        process.send_signal(ending)
        process.wait()
    finally:
        over.set()
    assert (downloads(state), registry.agents.list()) == ([], [])
    command = declare(registry, offer("agent", PROGRAM)).config.command
    assert Path(command).read_bytes() == PROGRAM


def test_a_stalled_download_is_given_up_on(registry, state, offer, monkeypatch):
    monkeypatch.setattr(distributions, "SILENCE_SECONDS", 0.1)
    over = threading.Event()
    stalled = offer("agent", lambda handler: (handler.answer(b"#!", claiming=99), over.wait()))
    try:
        with pytest.raises(CatalogError, match=r"no answer for 0\.1 s"):
            declare(registry, stalled)
    finally:
        over.set()
    assert (downloads(state), registry.agents.list()) == ([], [])


def test_a_taken_name_is_refused_before_the_download(registry, site, offer):
    registry.agents.create("tiny", AgentConfig(command="mine"))
    with pytest.raises(ConflictError):
        declare(registry, offer("agent", PROGRAM))
    assert site.requests == []


def test_a_download_goes_with_its_last_user_and_nothing_else_does(
    registry, state, site, offer, tmp_path
):
    for name in ("a", "b"):
        declare(registry, offer("agent", PROGRAM), name=name)
    registry.agents.remove("a")
    assert (downloads(state), site.requests) == (["tiny@1.0"], ["/agent"])
    own = tmp_path / "own-build"
    own.touch()
    registry.agents.update("b", AgentConfig(command=str(own)))
    registry.agents.remove("b")
    assert downloads(state) == []
    assert own.exists()
