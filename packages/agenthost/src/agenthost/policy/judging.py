"""Applies a policy's rules to one action."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agenthost.policy.actions import Action, Verdict, strictest
from agenthost.policy.lines import Part, parts_of
from agenthost.policy.rules import Rule, catches, covers
from agenthost.policy.shell import plain_argv, survey
from agenthost.policy.workspace import (
    MAX_PATH_LENGTH,
    Workspace,
    as_named,
    as_resolved,
    is_temporary,
)

_SHOWN_LENGTH = 200


def judge_action(
    rules: Sequence[Rule],
    setting: Verdict,
    action: Action,
    workspace: Workspace,
    *,
    stays_inside: bool,
) -> Verdict:
    """The strictest verdict of the rules that match, or else `setting`, the verdict on the kind.

    If it cannot be determined whether an `ask` or `deny` rule applies, as with a command whose
    program is a variable, the action needs at least an approval. With `stays_inside`, so does one
    that leaves the session's folders and has no rule.
    """
    paths = [str(workspace.cwd / path) for path in action.paths]
    try:
        if any(len(path) > MAX_PATH_LENGTH or "\0" in path for path in paths):
            raise ValueError("no file has such a name")
        # A path is judged as it is named and as it resolves, and the stricter verdict wins.
        views = [tuple(map(view, paths)) for view in (as_named, as_resolved)]
        is_line = action.kind == "execute" and action.command
        parts = list(parts_of(action, workspace)) if is_line else []
    except (ValueError, OSError):
        return Verdict("deny", "the action names an impossible path")
    if stays_inside:
        setting = _inside_only(setting, action.kind, paths, workspace)
    entered = [path for part in parts for path in _folders_of(part)]
    commands, argv = survey(action.command), plain_argv(action.command or ())
    verdicts = []
    for view in dict.fromkeys(views):
        matches, doubts = [], []
        for number, rule in enumerate(rules, 1):
            if rule.decision == "allow":
                applies: bool | None = covers(rule, action, argv, view, workspace)
            else:
                applies = catches(rule, action, commands, [*view, *set(entered)], workspace)
            if applies:
                matches.append(rule._verdict(number, is_certain=True))
            elif applies is None:
                doubts.append(rule._verdict(number, is_certain=False))
        if is_line and not matches and setting.decision == "ask":
            matches = [_judge_parts(rules, setting, action, parts, view, workspace)]
        verdicts += [*(matches or [setting]), *doubts]
    return strictest(verdicts)


def _inside_only(
    setting: Verdict, kind: str, paths: Sequence[str], workspace: Workspace
) -> Verdict:
    """The verdict on a kind of change, given that allowing it covers only some paths."""
    for path in paths:
        if not (workspace.contains(path) or is_temporary(path)):
            outside = Path(as_resolved(path))
            reason = f"to {kind} {outside}, outside the session's folders, needs approval"
            return Verdict("ask", reason, outside=outside)
    return setting


def _judge_parts(
    rules: Sequence[Rule],
    setting: Verdict,
    action: Action,
    parts: Sequence[Part],
    paths: Sequence[str],
    workspace: Workspace,
) -> Verdict:
    """Judge a shell line that no single rule allows, by finding a rule for each of its commands.

    If the line is not allowed, the result is `setting`, with the obstacle added to its reason.
    """
    allowing = {n: r for n, r in enumerate(rules, 1) if r.decision == "allow" and r.commands}
    if not allowing:
        return setting
    used = {}
    for part in parts:
        places = _folders_of(part) or paths
        for number, rule in allowing.items():
            if any(covers(rule, action, argv, places, workspace) for argv in part.argvs):
                used[number] = f"rule {number} ({rule})"
                break
        else:
            return replace(setting, reason=f"{setting.reason}; {_why_not(part)}")
    return Verdict("allow", " and ".join(used.values()) or "it only changes folder", by_rule=True)


def _why_not(part: Part) -> str:
    shown = part.text[:_SHOWN_LENGTH] + "…" * (len(part.text) > _SHOWN_LENGTH)
    named = repr(shown) if shown else "it"
    if part.argvs:
        return f"no rule allows {named}"
    return f"{named} has a variable, a redirect or other shell syntax that rules do not follow"


def _folders_of(part: Part) -> list[str]:
    return [*part.folders, *map(as_resolved, part.folders)]
