"""Which of a permission request's options says yes, and which says no. Only kinds decide."""

import re
from collections.abc import Sequence

from libacp import schema as s

# ACP has no mark for an option that also changes the mode. Among options of one kind, these
# words can only count against one.
_WIDENS = re.compile(
    r"(?i)mode|switch|always|auto|bypass|yolo|session|accept.?edits|don.?t.ask|(?<![a-z])all(?![a-z])"
)


def of_kind(options: Sequence[s.PermissionOption], kind: str) -> list[s.PermissionOption]:
    return [option for option in options if option.kind == kind]


def allowing(
    options: Sequence[s.PermissionOption], modes: Sequence[str], *, may_last: bool
) -> s.PermissionOption | None:
    """`may_last` tells whether `allow_always` will do where there is no `allow_once`."""
    fitting = of_kind(options, "allow_once") or of_kind(options, "allow_always") * may_last
    if len(fitting) > 1:
        fitting = [option for option in fitting if not _widens(option, modes)]
    return next(iter(fitting), None)


def rejecting(options: Sequence[s.PermissionOption]) -> s.PermissionOption | None:
    return next(iter(of_kind(options, "reject_once") + of_kind(options, "reject_always")), None)


def chosen(options: Sequence[s.PermissionOption], option_id: object) -> s.PermissionOption | None:
    return next((option for option in options if option.option_id == option_id), None)


def response(option_id: str | None) -> s.RequestPermissionResponse:
    if option_id is None:
        return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())
    return s.RequestPermissionResponse(outcome=s.SelectedPermissionOutcome(option_id=option_id))


def _widens(option: s.PermissionOption, modes: Sequence[str]) -> bool:
    described = f"{option.option_id} {option.name} {option.meta or ''}"
    return option.option_id in modes or _WIDENS.search(described) is not None
