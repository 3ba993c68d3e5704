"""Which of a permission request's options says yes, and which says no."""

import re
from collections.abc import Sequence

from libacp import schema as s

# ACP has no mark for an option that also changes the mode. Among options of one kind, these
# words can only count against one.
_WIDENS = re.compile(
    r"(?i)mode(?!l)|switch|always|auto|bypass|yolo|session|accept.?edits|don.?t.ask|(?<![a-z])all(?![a-z])"
)
# The whole label must be consent: "Yes, drop the table" beside "Keep it" is an answer.
_CONSENT = {"yes", "allow", "accept", "approve", "proceed", "ok", "go", "confirm", "ahead"}
_CONSENT |= {"once", "just", "only", "this", "time", "it"}


def of_kind(options: Sequence[s.PermissionOption], kind: str) -> list[s.PermissionOption]:
    return [option for option in options if option.kind == kind]


def allowing(
    options: Sequence[s.PermissionOption], modes: Sequence[str], *, may_last: bool
) -> s.PermissionOption | None:
    """`may_last` tells whether `allow_always` will do where there is no `allow_once`."""
    fitting = of_kind(options, "allow_once") or of_kind(options, "allow_always") * may_last
    if len(fitting) > 1:
        narrow = [option for option in fitting if not _widens(option, modes)]
        # "Yes" beside "No" is an answer too. Consent stands alone, or beside a wider consent.
        fitting = narrow if all(map(_consents, narrow)) else []
    return next(iter(fitting), None)


def is_choice(options: Sequence[s.PermissionOption], modes: Sequence[str]) -> bool:
    """Some agents put a question with choices as several options of the kind `allow_once`."""
    return len(of_kind(options, "allow_once")) > 1 and not allowing(options, modes, may_last=False)


def rejecting(options: Sequence[s.PermissionOption]) -> s.PermissionOption | None:
    return next(iter(of_kind(options, "reject_once") + of_kind(options, "reject_always")), None)


def chosen(options: Sequence[s.PermissionOption], option_id: object) -> s.PermissionOption | None:
    return next((option for option in options if option.option_id == option_id), None)


def response(option_id: str | None) -> s.RequestPermissionResponse:
    if option_id is None:
        return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())
    return s.RequestPermissionResponse(outcome=s.SelectedPermissionOutcome(option_id=option_id))


def _consents(option: s.PermissionOption) -> bool:
    return set() < set(re.findall(r"[^\W_]+", option.name.lower())) <= _CONSENT


def _widens(option: s.PermissionOption, modes: Sequence[str]) -> bool:
    described = f"{option.option_id} {option.name} {option.meta or ''}"
    refuses = re.match(r"(?i)no\b", option.name)
    return not refuses and (option.option_id in modes or _WIDENS.search(described) is not None)
