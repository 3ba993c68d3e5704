"""Reading and writing files, all of them in the scratch folder."""

import re
from pathlib import Path

from libacp.report.toolkit import Broken, Checks, Exchange, require
from libacp.schema import ErrorCode
from mockpeer.conform.exam import ClientExam, granted
from mockpeer.conform.turn import READ_TITLE

PROBES = probe = Checks[ClientExam]()

_LINES = ["one", "twö", "three ✓", "four", "five"]
_WRITTEN = ("new.txt", "old.txt", "exact.txt", "folder/nested.txt")
_MISSING = re.compile(r"(?i)ENOENT|no such file|(?<!method )not found|does not exist")


@probe("files.read", "stated", "file-system", "A read gives the file's text.")
async def read_whole(exam: ClientExam) -> None:
    await _reads(exam, _LINES)


@probe("files.read-line", "stated", "file-system", "A read starts at `line`, counted from 1.")
async def read_from_line(exam: ClientExam) -> None:
    await _reads(exam, _LINES[3:], line=4)


@probe("files.read-limit", "stated", "file-system", "A read gives at most `limit` lines.")
async def read_limited(exam: ClientExam) -> None:
    await _reads(exam, _LINES[:2], limit=2)


@probe("files.read-window", "stated", "file-system", "`limit` counts from `line`.")
async def read_window(exam: ClientExam) -> None:
    await _reads(exam, _LINES[1:3], line=2, limit=2)


@probe("files.read-missing", "unsettled", "schema", "A missing file gets error -32002.")
async def read_missing(exam: ClientExam) -> None:
    await _read(exam)  # If this is refused too, an error below says nothing.
    path = exam.scratch / "missing.txt"
    asked = await exam.decided(await exam.begin("fs/read_text_file", path=str(path)))
    code = asked.error["code"]
    answer = f"error {code}" if asked.error else "a result"
    require(code.value == ErrorCode.RESOURCE_NOT_FOUND, f"it got {answer}", asked.answer)


@probe("errors.invalid-params", "unsettled", "schema", "Invalid params get error -32602.")
async def invalid_params(exam: ClientExam) -> None:
    exam.needs("fs.readTextFile")
    asked = await exam.call("fs/read_text_file")
    refused = asked.error["code"].value == ErrorCode.INVALID_PARAMS
    require(refused, "a read with no path got another answer", asked.answer)


@probe("files.create", "must", "file-system", "A write creates a file that does not exist.")
async def write_new(exam: ClientExam) -> None:
    await _writes(exam, await _writable(exam, "new.txt"), "new\n")


@probe("files.replace", "stated", "file-system", "A write replaces all of a file's text.")
async def write_over(exam: ClientExam) -> None:
    path = await _writable(exam, "old.txt")
    path.write_bytes(b"an older and longer text\n")
    _holds(path, "short\n", await _writes(exam, path, "short\n"))


@probe("files.exact", "unsettled", "file-system", "A write keeps characters and line ends as sent.")
async def write_exact(exam: ClientExam) -> None:
    path, text = await _writable(exam, "exact.txt"), "naïve ✓ 🙂\r\nno line end"
    _holds(path, text, await _writes(exam, path, text))


@probe("files.folders", "unsettled", "file-system", "A write creates missing folders.")
async def write_nested(exam: ClientExam) -> None:
    await _writes(exam, await _writable(exam, "folder/nested.txt"), "nested\n")


async def _read(exam: ClientExam, **window: int) -> Exchange:
    exam.needs("fs.readTextFile")
    await exam.consent("read", READ_TITLE)
    path = exam.scratch / "lines.txt"
    path.write_text("\n".join(_LINES) + "\n", encoding="utf-8")
    return granted(
        await exam.decided(await exam.begin("fs/read_text_file", path=str(path), **window))
    )


async def _reads(exam: ClientExam, expected: list[str], **window: int) -> None:
    asked = await _read(exam, **window)
    # The spec does not say whether the last line keeps its end.
    lines = asked.result["content"].text.splitlines()
    require(lines == expected, f"expected the lines {expected}", asked.answer)


async def _writable(exam: ClientExam, name: str) -> Path:
    exam.needs("fs.writeTextFile")
    paths = [exam.scratch / written for written in _WRITTEN]
    await exam.consent("edit", "Write files in a scratch folder", *paths)
    return exam.scratch / name


async def _writes(exam: ClientExam, path: Path, text: str) -> Exchange:
    asked = await exam.decided(await exam.begin("fs/write_text_file", path=str(path), content=text))
    error = asked.error
    if error["code"].value == ErrorCode.RESOURCE_NOT_FOUND or _MISSING.search(str(error)):
        raise Broken("the write failed for want of what it was to create", asked.answer)
    granted(asked)
    require(path.is_file(), "the write succeeded, but there is no such file", asked.request)
    return asked


def _holds(path: Path, text: str, write: Exchange) -> None:
    found = path.read_bytes()
    require(found == text.encode(), f"the file holds {found[:100]!r}", write.request)
