"""Judging an action: the kind's setting, then the rules."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from agenthost.policy.actions import DECISIONS, TOOL_KINDS, Action, Verdict, parse_kinds
from agenthost.policy.file import read_policy_file
from agenthost.policy.rules import Rule, catches, covers, is_about
from agenthost.policy.shell import Survey, survey

MAX_PATH_LENGTH = 4096

_ALLOWED_BY_DEFAULT = ("read", "search", "think")


class Policy:
    """Decides whether an agent's action is allowed, asked about or denied.

    `read`, `search` and `think` are allowed and the other kinds are asked about. `allow` and `deny`
    change that for the kinds they name, or for "all". A matching rule beats the kind's setting,
    but nothing loosens a kind in `deny`.
    """

    def __init__(
        self,
        allow: str | Iterable[str] = (),
        *,
        deny: str | Iterable[str] = (),
        rules: Iterable[Rule] = (),
    ) -> None:
        self.file: Path | None = None
        self._rules = tuple(rules)
        self._kinds = {
            kind: Verdict("allow", f"{kind} is allowed by default")
            if kind in _ALLOWED_BY_DEFAULT
            else Verdict("ask", f"{kind} needs approval by default")
            for kind in TOOL_KINDS
        }
        for kind in parse_kinds(allow):
            self._kinds[kind] = Verdict("allow", f"the policy allows {kind}")
        for kind in parse_kinds(deny):
            self._kinds[kind] = Verdict("deny", f"the policy denies {kind}")

    @classmethod
    def deny_all(cls) -> Self:
        """A policy that denies every action, reading too."""
        return cls(deny="all")

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, allow: str | Iterable[str] = ()) -> Self:
        """Read a TOML policy file. `allow` beats its `ask` list, but not its `deny` or rules."""
        also_allowed = parse_kinds(allow)
        stated = read_policy_file(Path(path))
        policy = cls((*stated.allow, *also_allowed), deny=stated.deny, rules=stated.rules)
        for kind in set(stated.ask).difference(also_allowed, stated.deny):
            policy._kinds[kind] = Verdict("ask", f"the policy asks about {kind}")
        policy.file = Path(path).absolute()
        return policy

    @property
    def allows_everything(self) -> bool:
        """Whether no kind and no rule restricts anything."""
        decisions = [setting.decision for setting in self._kinds.values()]
        return {*decisions, *(rule.decision for rule in self._rules)} == {"allow"}

    def judge(self, action: Action, cwd: Path) -> Verdict:
        """Decide on an action of a session whose working folder is `cwd`."""
        kind = _known(action.kind)
        if self._kinds[kind].decision == "deny" or not self._rules:
            return self._kinds[kind]
        cwd = cwd.absolute()
        paths = [cwd / path for path in action.paths]
        try:
            if any(len(str(path)) > MAX_PATH_LENGTH or "\0" in str(path) for path in paths):
                raise ValueError("no file has such a name")
            named = tuple(Path("/", os.path.normpath(path).lstrip("/")) for path in paths)
            resolved = tuple(Path(os.path.realpath(path)) for path in paths)
        except (ValueError, OSError):
            return Verdict("deny", "the action names an impossible path")
        commands = survey(action.command)
        return _strictest(
            self._apply_rules(replace(action, kind=kind, paths=view), commands, cwd)
            for view in dict.fromkeys([named, resolved])
        )

    def _apply_rules(self, action: Action, commands: Survey, cwd: Path) -> Verdict:
        matches, doubts = [], []
        for number, rule in enumerate(self._rules, 1):
            if rule.decision == "allow":
                applies: bool | None = covers(rule, action, cwd)
            else:
                applies = catches(rule, action, commands, cwd)
            if applies:
                matches.append(Verdict(rule.decision, f"rule {number} ({rule})", by_rule=True))
            elif applies is None:
                reason = f"there is no telling whether rule {number} ({rule}) applies"
                doubts.append(Verdict("ask", reason, by_rule=True))
        return _strictest([*(matches or [self._kinds[action.kind]]), *doubts])


def may_permit(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed or asked about."""
    return policy._kinds[_known(kind)].decision != "deny"


def may_allow(policy: Policy, kind: str) -> bool:
    """Whether some action of this kind could be allowed without asking."""
    kind = _known(kind)
    if policy._kinds[kind].decision != "ask":
        return policy._kinds[kind].decision == "allow"
    return any(rule.decision == "allow" and is_about(rule, kind) for rule in policy._rules)


def _known(kind: str) -> str:
    return kind if kind in TOOL_KINDS else "other"


def _strictest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: DECISIONS.index(verdict.decision))
