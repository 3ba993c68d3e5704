import pytest

from agenthost import Changes, FileChange
from contenoxcli.terminal.summary import summary_lines


@pytest.mark.parametrize(
    ("failure", "applied", "last_line"),
    [
        (None, False, "To apply it:       contenox job apply 3f"),
        (None, True, "To take it back:   contenox job undo 3f"),
        ("verify_failed", False, "To apply anyway:   contenox job apply 3f"),
        ("denied", False, "To see the patch:  contenox job diff 3f"),
        ("apply_failed", False, "To see the patch:  contenox job diff 3f"),
    ],
)
def test_a_summary_offers_no_command_that_would_refuse(failure, applied, last_line, tmp_path):
    assert summary_in(tmp_path, failure, applied)[-1] == last_line


def test_in_a_repository_a_summary_offers_a_branch_for_a_good_patch(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").touch()
    assert summary_in(tmp_path, None, False)[-2:] == [
        "To apply it:       contenox job apply 3f",
        "To make a branch:  contenox job commit 3f",
    ]
    assert "job commit" not in "".join(summary_in(tmp_path, "verify_failed", False))


def summary_in(folder, failure, applied):
    result = dict.fromkeys(("tokens", "seconds", "verify"))
    result |= {"job_id": "3f", "cwd": str(folder), "error": failure and {"kind": failure}}
    return [*summary_lines(result, Changes([FileChange("a", "modified")], None, applied))]
