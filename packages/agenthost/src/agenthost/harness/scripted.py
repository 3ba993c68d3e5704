"""A harness for tests."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from agenthost.guard import options
from libacp import Client
from libacp import schema as s


class ScriptedHarness(Client):
    """A client for tests, which answers permission requests from a list of option kinds.

    Each request uses the next of `answers`, such as `"allow_once"`. It is denied if the list is
    used up, or the agent does not offer that kind. What the agent sent is collected in `updates`
    and `permission_requests`. No file or terminal capabilities are advertised.
    """

    def __init__(self, answers: Iterable[s.PermissionOptionKind] = ()) -> None:
        self._answers = deque(answers)
        self.updates: list[s.SessionUpdate] = []
        self.permission_requests: list[s.RequestPermissionRequest] = []

    async def session_update(self, notification: s.SessionNotification) -> None:
        self.updates.append(notification.update)

    async def request_permission(
        self, request: s.RequestPermissionRequest
    ) -> s.RequestPermissionResponse:
        self.permission_requests.append(request)
        wanted = options.of_kind(request.options, self._answers.popleft()) if self._answers else []
        option = wanted[0] if wanted else options.denying(request.options)
        return options.response(option.option_id if option else None)
