"""Collects the hosts that a closed network has refused, for a result's `blocked_hosts`."""

from collections.abc import Callable

from agenthost.secrets import Secrets
from agenthost.state.events import Blocked, Event


class BlockedHosts:
    """Reports each host once, as a `Blocked` event, and lists them all in `names`."""

    def __init__(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell
        self.names: list[str] = []

    def add(self, host: str, secrets: Secrets) -> None:
        """An agent or its code chose the name, and may have put a secret in it. That is masked."""
        if (host := secrets.mask(host)) not in self.names:
            self.names.append(host)
            self._tell(Blocked(host))
