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
def test_a_summary_offers_no_command_that_would_refuse(failure, applied, last_line):
    result = dict.fromkeys(("tokens", "seconds", "verify"))
    result |= {"job_id": "3f", "error": failure and {"kind": failure}}
    changes = Changes([FileChange("a", "modified")], None, applied)
    assert [*summary_lines(result, changes)][-1] == last_line
