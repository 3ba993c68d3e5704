"""The state of one session, built from its updates."""

from __future__ import annotations

from collections.abc import Sequence

from agenthost.local.folders import Folders
from agenthost.state.modes_and_options import ModesAndOptions
from agenthost.state.reply import Reply
from agenthost.state.turn import ToolCall, Turn
from libacp import schema as s


class SessionState:
    """A session's folders, settings and current turn. `apply` adds each update to them."""

    def __init__(self, session_id: str, folders: Folders, mcp_servers: Sequence[str] = ()) -> None:
        self.folders = folders
        self.settings = ModesAndOptions(session_id)
        self.commands: list[s.AvailableCommand] = []
        self.turn = Turn()
        self.prompted = False
        self.banners: set[str] = set()
        """Greetings in the answer to `session/new`. Sent again as chunks, they are no reply."""
        self.mcp_servers = mcp_servers
        """The names of the MCP servers that the session was given."""
        self._earlier_calls: dict[str, ToolCall] = {}

    @property
    def id(self) -> str:
        return self.settings.session_id

    def rename(self, session_id: str) -> None:
        """Set the id of a state that was created before the session's id was known."""
        self.settings.session_id = session_id

    def begin_turn(self, *, collect: bool) -> Turn:
        """Start a turn. The first one keeps any tool calls that came before it, but not text."""
        if self.prompted:
            running = {call.id: call for call in self.turn.tool_calls if not call.ended}
            # A command that an earlier turn left running may yet report under its id.
            self._earlier_calls = running
            self.turn = Turn()
        self.prompted = True
        self.turn._reply = Reply(collect=collect)
        return self.turn

    def apply(self, update: s.SessionUpdate) -> ToolCall | None:
        """Add an update to the turn. If it is about a tool call, that call is returned."""
        turn = self.turn
        # Chunks are nearly all of the traffic, and `isinstance` on a model is slow.
        if type(update) is s.AgentMessageChunk:
            if type(update.content) is not s.TextContent:
                turn._reply.readable |= self.prompted
            elif self.prompted and update.content.text not in self.banners:
                turn._reply.add(update.content.text, update.message_id)
        elif type(update) is s.ToolCall or type(update) is s.ToolCallProgress:
            call = self.merge(update)
            call._known.announced = True
            return call
        elif type(update) is s.Plan:
            turn.plan = update.entries
        elif type(update) is s.UsageUpdate:
            turn.usage = update
        elif type(update) is s.PlanUpdate and isinstance(update.plan, s.PlanItems):
            turn.plan = update.plan.entries
        elif type(update) is s.PlanUpdate:
            turn._reply.readable = True
        elif type(update) is s.PlanRemoved:
            turn.plan = []
        else:
            self.apply_setting(update)
        return None

    def apply_setting(self, update: s.SessionUpdate) -> bool:
        """Apply an update of the commands, mode or options. Returns False for any other update."""
        if type(update) is s.AvailableCommandsUpdate:
            self.commands = update.available_commands
        elif type(update) is s.CurrentModeUpdate:
            self.settings.mode = update.current_mode_id
        elif type(update) is s.ConfigOptionUpdate:
            self.settings.take(None, update.config_options)
        else:
            return False
        return True

    def merge(self, update: s.ToolCall | s.ToolCallUpdate) -> ToolCall:
        """Merge an update into the tool call with its id, which is created if it is new."""
        calls, call_id = self.turn._tool_calls, update.tool_call_id
        call = calls.get(call_id)
        announced = type(update) is s.ToolCall and update.status not in ("completed", "failed")
        if call and call.ended and announced:
            # Some models give all their calls the same id. Move the ended call to a key that no id
            # can equal, so that it stays in the turn.
            calls[f"{call_id}\0{len(calls)}"] = calls.pop(call_id)
            call = None
        if call is None:
            if call_id not in self._earlier_calls:
                self.turn._reply.break_off()
            call = calls[call_id] = self._earlier_calls.pop(call_id, ToolCall(call_id))
        call._merge(update)
        return call

    def reply_in(self, update: s.SessionUpdate) -> str | None:
        """The text that the update just applied added to the reply. None if it is no reply text."""
        if type(update) is s.AgentMessageChunk and type(update.content) is s.TextContent:
            is_reply = self.prompted and update.content.text not in self.banners
            return self.turn._reply.piece if is_reply else None
        return None

    def tool_call(self, call_id: str) -> ToolCall:
        return self.turn._tool_calls[call_id]
