"""What a session's agent has been allowed to do, and what it did without permission."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from agenthost.guard.reading import read_call
from agenthost.local.folders import real_path
from agenthost.policy import Action, Verdict, same_command
from agenthost.policy.actions import CHANGING_KINDS
from agenthost.policy.shell import HARMLESS_VARIABLES
from agenthost.state.events import WentUnasked
from agenthost.state.session_state import SessionState
from agenthost.state.turn import ToolCall


@dataclass(frozen=True)
class _Grant:
    """An action that the policy allowed, or that a person approved, for one tool call."""

    action: Action
    by_person: bool

    def fits(self, action: Action) -> bool:
        """Whether this grant can apply to the action, going by their kinds alone.

        A person saw the paths, so approving an edit also covers a move or delete of them. A call
        that states no kind is `other`, so its approval applies to whatever it turns out to be.
        """
        alike = self.action.kind == "other" or (_changes(self.action) and _changes(action))
        return self.action.kind == action.kind or (self.by_person and alike)


@dataclass
class _Account:
    """The decisions made on one tool call, and what has been reported about it."""

    grants: list[_Grant] = field(default_factory=list)
    completed_as: Action | None = None
    """The action when the call was last settled. An agent may report a completion twice."""
    denied_as: tuple[Action, object] | None = None
    """The action that was denied, and the `_stamps` of its files at that moment."""
    asked_a_person: bool = False
    listed: bool = False
    """Whether the call is already in the turn's `unasked` list."""
    stopped_turn: bool = False


class Grants:
    """The permissions given in one session.

    A grant is made when a permission request is allowed. It applies to the paths or the command
    that the tool call had at that moment, and has two uses.

    While the call is open, the agent may carry it out through our file and terminal methods.
    `covers` recognizes those requests, so that nobody is asked twice about one action.

    When the call ends, `settle` compares what it did with what was granted. Anything more that the
    policy does not allow "went unasked".
    """

    def __init__(self, judge: Callable[[Action], Verdict], state: SessionState) -> None:
        self._judge = judge
        self._state = state
        self._open: dict[ToolCall, list[Action]] = {}
        self._accounts: WeakKeyDictionary[ToolCall, _Account] = WeakKeyDictionary()
        # Some agents send no permission request, and just make a file or terminal call, which we
        # judge instead. Others, such as fast-agent, ask under one id and report under another. So
        # allowed actions are also noted by path or command, and each can account for one tool call
        # that ends later. The key's flag tells a change from a read.
        self._served_paths: Counter[tuple[bool, Path]] = Counter()
        self._served_commands: list[Action] = []
        # Kinds for which a person chose "always", after which the agent rightly stops asking.
        self._standing: set[str] = set()
        self._changeable: set[Path] = set()

    def lapse(self) -> None:
        """Stop covering file and terminal calls, because the session's stage has changed.

        The grants stay on record, so an allowed call that completes late does not count as unasked.
        """
        self._open.clear()

    def begin_turn(self) -> None:
        self._served_paths.clear()
        self._served_commands.clear()

    def grant(self, call: ToolCall, action: Action, *, always: bool = False) -> None:
        """Record that a call was allowed. `always` means that the agent was told to stop asking."""
        by_person = self._judge(action).decision == "ask"
        action = replace(action, paths=_real(action.paths))
        self._accounts.setdefault(call, _Account()).grants.append(_Grant(action, by_person))
        call._known.places.clear()  # What it named before it asked was a draft.
        self._open.setdefault(call, []).append(action)
        self._note_changeable(action)
        if always and by_person:
            self._standing.add(action.kind)

    def deny(self, call: ToolCall, action: Action) -> None:
        self._accounts.setdefault(call, _Account()).denied_as = action, _stamps(action)

    def note_form(self, call: ToolCall) -> None:
        """Record that a call has shown a form to a person, which counts as asking."""
        self._accounts.setdefault(call, _Account()).asked_a_person = True

    def undecided(self) -> list[ToolCall]:
        """The turn's open tool calls on which no decision has been made."""
        calls = self._state.turn.tool_calls
        return [call for call in calls if not call.ended and call not in self._accounts]

    def was_denied(self, call: ToolCall) -> bool:
        account = self._accounts.get(call)
        return account is not None and account.denied_as is not None and not account.grants

    @property
    def has_standing_approval(self) -> bool:
        return bool(self._standing)

    def approved_change(self, path: Path) -> bool:
        """Whether a change of this resolved path was allowed at any time in the session."""
        named = not self._changeable.isdisjoint((path, *path.parents))
        return named or not self._standing.isdisjoint(CHANGING_KINDS)

    def _note_changeable(self, action: Action) -> None:
        self._changeable.update(_real(action.paths) if _changes(action) else ())

    def served(self, action: Action) -> None:
        """Record an allowed action that is not tied to a tool call, for `settle` to match later."""
        self._note_changeable(action)
        if action.kind == "execute":
            self._served_commands.append(action)
        else:
            self._served_paths.update((_changes(action), path) for path in _real(action.paths))

    def covers(self, action: Action) -> bool:
        """Whether a file or terminal call carries out a tool call that was granted."""
        return any(
            _covers(self._filled_in(call, grant), action)
            for call, grants in self._open.items()
            for grant in grants
        )

    def _filled_in(self, call: ToolCall, grant: Action) -> Action:
        """Complete a grant that lacks paths or a command from what the call says now.

        Some agents name the path or the command only after the approval, or only in the call's text
        or title. Paths that the policy denies are not taken over.
        """
        now = read_call(call, self._state.folders.cwd, self._state.mcp_servers)
        if not grant.paths and self._judge(now.action).decision != "deny":
            grant = replace(grant, paths=_real(now.action.paths))
        words = now.texts[-1].partition(": ")[2] if now.texts else ""
        return replace(grant, command=grant.command or now.action.command or words or call.title)

    def settle(self, call: ToolCall, approved: Collection[str]) -> WentUnasked | None:
        """Close an ended call's grants, and check that it did nothing beyond them.

        A call that went unasked is added to the turn's `unasked` list, and the event for it is
        returned. If it changed files in the session's folders, the event also asks for the turn to
        be cancelled. `approved` lists further kinds that need no grant, as in a mode that a person
        chose.
        """
        self._open.pop(call, None)
        # Thinking acts on nothing, so no agent asks about it.
        if call.status != "completed" or call.kind == "think":
            return None
        folders, turn = self._state.folders, self._state.turn
        account = self._accounts.setdefault(call, _Account())
        action = read_call(call, folders.cwd, self._state.mcp_servers).action
        if action == account.completed_as or account.stopped_turn:
            return None
        account.completed_as = action
        # Some agents report a denied call as completed. Unless its files have changed since the
        # denial, assume that it did not run.
        if account.denied_as == (action, _stamps(action)):
            return None
        if account.asked_a_person and action.kind == "other":
            return None
        account.grants += [_Grant(part, by_person=True) for part in self._claim_served(action)]
        if (unasked := self._unasked_part(action, account.grants, approved)) is None:
            self._note_changeable(action)
            return None
        if _changes(unasked) and any(map(folders.contains, unasked.paths)):
            account.stopped_turn = turn.changed_files_unasked = True
            call._known.change = unasked.kind
        if not account.listed:
            account.listed = True
            turn.unasked.append(call)
        elif not account.stopped_turn:
            return None
        return WentUnasked(call, account.stopped_turn)

    def _unasked_part(
        self, action: Action, grants: Sequence[_Grant], approved: Collection[str]
    ) -> Action | None:
        """The part of a completed action that neither the policy nor a grant allows, if any.

        A call can gain paths or change its command after it was allowed, so its final form is
        judged.
        """
        decision = self._judge(action).decision
        if decision != "ask":
            return action if decision == "deny" else None
        if action.kind in self._standing or action.kind in approved:
            return None
        rest = _beyond([grant.action for grant in grants if grant.fits(action)], action)
        return rest if rest and self._judge(rest).decision != "allow" else None

    def _claim_served(self, action: Action) -> list[Action]:
        """Remove and return the `served` actions that account for this completed one."""
        if action.kind == "execute":
            for index, served in enumerate(self._served_commands):
                if not action.command or same_command(served.command or (), action.command):
                    return [self._served_commands.pop(index)]
            return []
        wanted = Counter((_changes(action), path) for path in set(_real(action.paths)))
        found = wanted & self._served_paths
        self._served_paths.subtract(found)
        return [Action(action.kind, (path,)) for _, path in found]


def _beyond(granted: Sequence[Action], action: Action) -> Action | None:
    """The part of an action that none of the grants named, or None if they account for it all.

    A grant that named no command, or no paths, accounts for any.
    """
    if not granted:
        return action
    if action.kind == "execute" and (command := action.command):
        same = any(same_command(grant.command or command, command) for grant in granted)
        return None if same else action
    if _changes(action) and all(grant.paths for grant in granted):
        named = {path for grant in granted for path in grant.paths}
        new = tuple(path for path in action.paths if not named.issuperset(_real((path,))))
        return replace(action, paths=new) if new else None
    return None


def _covers(grant: Action, action: Action) -> bool:
    """Whether a file or terminal call stays within a grant."""
    if action.kind == "execute":
        return (
            grant.kind == "execute"
            and HARMLESS_VARIABLES.union(grant.env).issuperset(action.env)
            and same_command(grant.command or (), action.command or ())
        )
    # A tool reads a file before it changes it, so a grant to change also covers the read.
    fits = _changes(grant) or grant.kind == action.kind
    return fits and {*_real(action.paths)} <= {*grant.paths}


def _stamps(action: Action) -> object:
    """Enough of the state of an action's files to tell whether they are changed later."""
    stamps = {}
    for path in action.paths if _changes(action) else ():
        with suppress(OSError, ValueError):
            status = path.stat()
            stamps[path] = status.st_ino, status.st_size, status.st_ctime_ns
    return stamps


def _changes(action: Action) -> bool:
    return action.kind in CHANGING_KINDS


def _real(paths: tuple[Path, ...]) -> tuple[Path, ...]:
    return tuple(real_path(path) for path in paths if "\0" not in str(path))
