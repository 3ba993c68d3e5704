"""A batch's tasks, and when it gives up on an agent."""

from pathlib import Path

import pytest

from agenthost import BadRequest, Failure, Task
from agenthost.batches import tasks
from agenthost.batches.false_starts import FalseStarts
from agenthost.batches.tasks import gather_tasks

SAMPLE = (Path(__file__).parent / "samples/tasks-v1.jsonl").read_bytes()


@pytest.fixture
def read(tmp_path):
    def read(content, prompt="go"):
        (tmp_path / "app").mkdir()
        (tmp_path / "tasks").write_bytes(content)
        return gather_tasks(tmp_path / "tasks", (), prompt, tmp_path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        b"\xef\xbb\xbf" + SAMPLE,
        SAMPLE.replace(b"\n", b"\r\n"),
        SAMPLE.replace(b"\n", b"\n \n// a comment\n"),
        SAMPLE.rstrip(),
    ],
)
def test_the_sample_reads_however_it_is_saved(read, tmp_path, content):
    assert read(content) == [
        Task("plain", "go", tmp_path),
        Task("2", "Fix the café's menu", tmp_path / "app", "pytest -q"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"id": "b",}', "not JSON at column"),
        pytest.param(b"[" * 100_000, "not JSON", id="nested"),
        pytest.param(b'{"id": ' + b"9" * 5000 + b"}", "not JSON", id="a long number"),
        (b'{"id": "\xe9"}', "not UTF-8"),
        (b'["b"]', "an object with an `id`"),
        (b'{"prompt": "x"}', "an object with an `id`"),
        (b'{"id": "a"}', "used twice"),
        (b'{"id": " "}', "1 to 1,000 characters"),
        (b'{"id": true}', "`id` must be a string"),
        (b'{"id": "b", "id": "c"}', "given twice"),
        (b'{"id": "b", "promt": "x"}', "'promt' is no key"),
        (b'{"id": "b", "prompt": ""}', "no prompt"),
        (b'{"id": "b", "prompt": "\\ud800"}', "surrogate"),
        (b'{"id": "b", "verify": ["make", 1]}', "`verify` must be a string"),
        ('{"id": "b", "verify": ["make", "pytest\xa0-q"]}'.encode(), "no-break space"),
        (b'{"id": "b", "verify": " "}', "`verify` is empty"),
        (b'{"id": "b", "cwd": "a\\u0000"}', "NUL"),
        (b'{"id": "b", "cwd": "tasks"}', "is not a folder"),
        (b'{"id": "b", "cwd": "' + b"x" * 300 + b'"}', "is not a folder"),
        (b'{"id": "b", "version": 2}', "version 1, not 2"),
    ],
)
def test_a_bad_line_is_named(read, line, words):
    with pytest.raises(BadRequest, match="tasks, line 3: ") as refused:
        read(b'{"id": "a"}\n\n' + line)
    assert words in str(refused.value)


def test_a_json_array_is_read(read):
    array = b'\xef\xbb\xbf[\r\n  {"id": "a"},\r\n  {"id": 2, "verify": ["x", "y"]}\r\n]'
    assert [(task.id, task.verify) for task in read(array)] == [("a", None), ("2", ["x", "y"])]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"id,prompt\r\na,Fix it\r\n", "line 1: .*a JSON array, or has one JSON object a line"),
        (b"# tasks\n- id: a\n", "line 2: .*CSV and YAML are not read"),
        (b'[\n{"id": "a"}\n{"id": "b"}]', "line 3: this is not JSON at column 1"),
        (b'[{"id": "a"}, {"id": "b", "promt": "x"}]', "task 2: 'promt' is no key"),
    ],
)
def test_a_file_of_another_form_is_told_ours(read, content, words):
    with pytest.raises(BadRequest, match=words):
        read(content)


@pytest.mark.parametrize(("content", "words"), [(b"# none", "no task"), (b" " * 11, "limit")])
def test_a_file_with_no_tasks_or_too_many_bytes(read, monkeypatch, content, words):
    monkeypatch.setattr(tasks, "MAX_FILE_BYTES", 10)
    with pytest.raises(BadRequest, match=words):
        read(content)


@pytest.mark.parametrize(
    ("patterns", "ids"),
    [
        (["r/*"], ["r/a", "r/b[1]"]),
        (["r/*/"], ["r/a", "r/b[1]"]),
        (["r/b[1]", "./r/*"], ["r/b[1]", "r/a"]),
        (["r/.h*"], ["r/.hidden"]),
    ],
)
def test_each_folder_is_one_task(tmp_path, patterns, ids):
    for name in ("a", "b[1]", ".hidden"):
        (tmp_path / "r" / name).mkdir(parents=True)
    (tmp_path / "r/file").touch()
    (tmp_path / "r/link").symlink_to("a")
    found = gather_tasks(None, patterns, "go", tmp_path)
    assert found == [Task(name, "go", tmp_path / name) for name in ids]


OUTCOMES = {
    "dies": ("agent_failed", False),
    "login": ("login_required", True),
    "cancelled": ("interrupted", False),
    "fails": ("verify_failed", True),
    "passes": (None, True),
}


@pytest.mark.parametrize(
    ("history", "skipped"),
    [
        ("a:dies b:dies", ""),
        ("a:dies b:dies c:login", "abcd"),
        ("a:dies a:dies a:dies", "a"),
        ("a:dies b:dies c:cancelled", ""),
        ("a:dies b:dies c:cancelled d:dies", "abcd"),
        ("a:dies b:dies c:passes d:dies", ""),
        ("a:dies b:dies c:fails d:dies", ""),
        ("a:fails b:fails c:fails", ""),
    ],
)
def test_when_an_agent_is_given_up(history, skipped):
    false_starts = FalseStarts()
    for task, outcome in (step.split(":") for step in history.split()):
        kind, prompted = OUTCOMES[outcome]
        false_starts.note("agent", task, kind and Failure(kind, "why"), prompted=prompted)
    assert "".join(t for t in "abcd" if false_starts.reason_to_skip("agent", t)) == skipped
    assert false_starts.reason_to_skip("another", "a") is None
