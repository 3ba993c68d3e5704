"""Sets a new session's mode before the client hears of the session.

Many agents open a session in a mode that does not ask. The gateway switches it first, and rewrites
the answer, so the client never sees a mode that is no longer current.
"""

from collections import deque
from contextlib import suppress
from typing import Any

import anyio

from agenthost.gateway.raw_json import items, members, text
from agenthost.gateway.upstream import Upstream
from agenthost.state.modes_and_options import ModesAndOptions
from libacp import AcpError, Conn

MAX_HELD_UPDATES = 10_000


class ModeSwitch:
    """Holds back the answer that opened a session, and its updates, while the mode is set.

    `answered` is true once the agent has confirmed the mode. `over` is set once the held updates
    have been sent.
    """

    def __init__(
        self, client: Conn, agent: Upstream, settings: ModesAndOptions, result: dict[str, Any]
    ) -> None:
        self._client = client
        self._agent = agent
        self._settings = settings
        self._result = result
        self._held: deque[Any] = deque()
        self.answered = False
        self.over = anyio.Event()

    async def to(self, mode: str) -> None:
        change = self._settings.mode_change(mode)
        answer = await self._agent.forward(*self._settings.request_for(change))
        self._settings.take_change(change, answer)
        self._show_options(answer)
        if modes := members(self._result.get("modes")):
            offered = [text(one, "id") for one in items(modes.get("availableModes"))]
            if self._settings.mode in offered:
                modes["currentModeId"] = self._settings.mode
        self.answered = True

    async def hold(self, params: dict[str, Any], kind: str) -> None:
        """Queue an update for `release`.

        Mode and option updates that the switch causes are folded into the answer instead. If the
        queue is full, we wait, which slows the agent. Before the agent has confirmed the mode,
        waiting would keep us from reading that confirmation, so the oldest update is sent early.
        """
        if not self.answered and kind in ("current_mode_update", "config_option_update"):
            self._show_options(params["update"])
            return
        self._held.append(params)
        if len(self._held) > MAX_HELD_UPDATES:
            if self.answered:
                await self.over.wait()
            else:
                await self._client.notify("session/update", self._held.popleft())

    async def release(self) -> None:
        try:
            with suppress(AcpError):
                while self._held:
                    await self._client.notify("session/update", self._held.popleft())
        finally:
            self.over.set()

    def _show_options(self, source: Any) -> None:
        if options := items(members(source).get("configOptions")):
            self._result["configOptions"] = options
