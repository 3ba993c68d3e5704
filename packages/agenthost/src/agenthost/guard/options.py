"""Choosing among the options that an agent offers with a permission request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from libacp import schema as s

# Some options allow more than the one call, for instance by switching the mode, and ACP has no
# field that says so. When several options have the same kind, these words rule one out.
_WIDENS = (
    r"(?i)mode(?!l)|switch|always|auto|bypass|yolo|session|accept.?edits|don.?t.ask"
    r"|(?<![a-z])all(?![a-z])"
)
# A label is plain consent only if it has no words but these. "Yes, drop the table" beside "Keep it"
# is an answer to a question, which we must not pick on a person's behalf.
_CONSENT = {"yes", "allow", "accept", "approve", "proceed", "ok", "go", "confirm", "ahead"}
_CONSENT |= {"once", "just", "only", "this", "time", "it"}


def of_kind(options: Sequence[s.PermissionOption], kind: str) -> list[s.PermissionOption]:
    return [option for option in options if option.kind == kind]


def allowing(
    options: Sequence[s.PermissionOption], modes: Sequence[str], *, may_last: bool
) -> s.PermissionOption | None:
    """The option that allows this request and nothing more, or None if there is no such option.

    With `may_last`, an `allow_always` option is acceptable where there is no `allow_once`.
    """
    fitting = of_kind(options, "allow_once") or of_kind(options, "allow_always") * may_last
    if len(fitting) > 1:
        narrow = [option for option in fitting if not _widens(option, modes)]
        # If anything but consent is left, as with "Yes" beside "No", the options are answers to a
        # question, and none of them can be picked automatically.
        fitting = narrow if all(map(_consents, narrow)) else []
    return next(iter(fitting), None)


def is_choice(options: Sequence[s.PermissionOption], modes: Sequence[str]) -> bool:
    """Whether the request is really a multiple-choice question.

    Some agents send one as a permission request, with an `allow_once` option for each answer.
    """
    return len(of_kind(options, "allow_once")) > 1 and not allowing(options, modes, may_last=False)


def denying(options: Sequence[s.PermissionOption]) -> s.PermissionOption | None:
    return next(iter(of_kind(options, "reject_once") + of_kind(options, "reject_always")), None)


def chosen(options: Sequence[s.PermissionOption], option_id: object) -> s.PermissionOption | None:
    return next((option for option in options if option.option_id == option_id), None)


def response(option_id: str | None) -> s.RequestPermissionResponse:
    """The response that selects an option or, for None, says that the request was cancelled."""
    if option_id is None:
        return s.RequestPermissionResponse(outcome=s.CancelledPermissionOutcome())
    return s.RequestPermissionResponse(outcome=s.SelectedPermissionOutcome(option_id=option_id))


def _consents(option: s.PermissionOption) -> bool:
    return set() < set(re.findall(r"[^\W_]+", option.name.lower())) <= _CONSENT


def _widens(option: s.PermissionOption, modes: Sequence[str]) -> bool:
    """Whether an option appears to allow more than the one call."""
    described = f"{option.option_id} {option.name} {option.meta or ''}"
    refuses = re.match(r"(?i)no\b", option.name)
    return not refuses and (option.option_id in modes or re.search(_WIDENS, described) is not None)
