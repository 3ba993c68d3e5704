"""How a command fails: each kind of failure, and its exit code."""

EXIT_CODES = {
    "agent_error": 1,
    "check_failed": 1,
    "empty_turn": 1,
    "apply_failed": 1,
    "internal_error": 1,
    "usage": 2,
    "agent_failed": 3,
    "login_required": 4,
    "stopped": 5,
    "budget": 5,
    "unasked": 6,
    "denied": 6,
    "verify_failed": 7,
    "weakened": 7,
    "invalid_reply": 7,
    "timeout": 124,
    "hangup": 129,
    "interrupted": 130,
    "output_closed": 141,
    "terminated": 143,
}
GIVEN_UP = 124
"""Exit codes from this one up mean a timeout or a signal. The command then exits promptly, without
waiting for a stalled reader of its output.
"""


class CommandError(Exception):
    """Ends a command with the exit code of `kind`. `hint` is for `terminal/advice.py`."""

    def __init__(self, kind: str, message: str, hint: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.hint = hint
