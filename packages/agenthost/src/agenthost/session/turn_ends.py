"""Completes a turn with what its agent's answer lacks, or has in a form of the agent's own."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import astuple
from glob import escape
from itertools import product
from pathlib import Path

from agenthost.errors import FileRefused
from agenthost.launch.running import RunningAgent
from agenthost.local.files import MAX_TEXT_BYTES, open_under
from agenthost.profiles.turn_signs import model_error
from agenthost.state.session_state import SessionState
from agenthost.state.turn import Tokens, Turn, tokens_in
from libacp import schema as s


class TurnEnds:
    """Sets the `tokens` and `model_failed` of one session's turns. Call `begin`, then `end`."""

    def __init__(self, agent: RunningAgent, state: SessionState) -> None:
        self._agent, self._state, self._profile = agent, state, agent.launch.profile
        self._totals = Tokens(0, 0, 0)
        self._first_word = ""
        self._journal_was = 0
        """The size of the agent's journal before the turn."""

    def begin(self, request: s.PromptRequest) -> None:
        if self._profile and self._profile.failure_lacks_usage:
            text = next((b.text for b in request.prompt if isinstance(b, s.TextContent)), "")
            self._first_word = "".join(text.split(maxsplit=1)[:1]).lower()
        if self._profile and self._profile.journal:
            self._journal_was = self._read_journal(None)[0]

    def end(self, turn: Turn, response: s.PromptResponse) -> None:
        # hermes sends zeros if its model has counted nothing. That is no count, and no failure.
        reported = tokens_in(response)
        turn.tokens = None if reported == Tokens(0, 0, 0) else reported
        if (profile := self._profile) is None:
            return
        if turn.tokens and profile.running_totals:
            before, self._totals = self._totals, turn.tokens
            added = [a - b for a, b in zip(astuple(turn.tokens), astuple(before), strict=True)]
            # The agent counts from zero again after a switch of model.
            turn.tokens = Tokens(*added) if min(added) >= 0 else turn.tokens
        if response.stop_reason != "end_turn":
            return
        journal = self._read_journal(self._journal_was)[1] if profile.journal else b""
        # The agent answers its own slash commands without the model.
        is_command = any(self._first_word == f"/{each.name}" for each in self._state.commands)
        lacks_usage = reported is None and not is_command
        last_chunk = turn._reply.piece
        error = model_error(profile, journal.splitlines(), last_chunk, lacks_usage=lacks_usage)
        if error is not None:
            turn.model_failed, turn._model_error = True, error

    def _read_journal(self, start: int | None) -> tuple[int, bytes]:
        """Return the journal's size, and its end from `start` on. It may not exist."""
        assert self._profile is not None
        launch, sandbox = self._agent.launch, self._agent.sandbox
        patterns = [each.format(escape(self._state.id)) for each in self._profile.journal["files"]]
        # An isolated agent writes to a private layer, which shows only from inside its sandbox.
        root = sandbox.root if sandbox else None
        top = Path("/" if root is None else f"/proc/self/fd/{root}")
        folders = [] if launch.is_remote else self._profile.state_paths(launch.env)
        for folder, pattern in product(folders, patterns):
            with suppress(OSError, ValueError, FileRefused):
                for found in (top / folder.resolve().relative_to("/")).glob(pattern):
                    with open_under(root, "/" / found.relative_to(top)) as file:
                        size = file.seek(0, os.SEEK_END)
                        file.seek(size if start is None else max(start, size - MAX_TEXT_BYTES))
                        return size, file.read(MAX_TEXT_BYTES)
        return 0, b""
