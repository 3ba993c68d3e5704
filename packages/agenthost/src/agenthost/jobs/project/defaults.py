"""Puts a project file's keys into a job's options, as far as a stranger's file is safe to obey.

An option that was given for the job wins over the file, and the file wins over a stored default.
Until the user approves it, the file can only run its lines in isolation, where the project's code
runs anyway, and take things away from the agent. Any other key is refused, including one that is
added to the table later.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest, NotApproved
from agenthost.jobs.options import Options, options_for
from agenthost.jobs.project import NAME, ONLY_ADD
from agenthost.jobs.project.approvals import approve, fingerprint_of, is_approved, redirected
from agenthost.jobs.project.file import KEYS, ProjectFile, project_root, read_project_file
from agenthost.jobs.values import comma_separated
from agenthost.local.folders import real_path
from agenthost.policy import Policy, with_denials
from agenthost.toml_text import toml_line, visible

_LIMITS = ("timeout", "idle-timeout", "max-steps", "max-cost")
_HARMLESS = ("tests", "retries", "deny", *_LIMITS)
_SAFE_IN_ISOLATION = ("agent", "verify", "setup")


def project_file_for(cwd: Path, *, required: bool) -> ProjectFile | None:
    """Read the file at the root of the repository that the working folder `cwd` is in."""
    file = read_project_file(root := project_root(cwd))
    if file is None and required:
        raise BadRequest(f"there is no {NAME} in {root}", hint=("init",))
    return file


def with_project(options: Options, file: ProjectFile) -> Options:
    """Return the options with the file's defaults, or raise `NotApproved`.

    A follow-up must have inherited its terms already, since they say whether it is isolated.
    """
    fingerprint = fingerprint_of(file)
    if options.trust:
        approve(file.root, fingerprint)
    approved = is_approved(file.root, fingerprint)
    merged = merge(options, file, approved=approved)
    if not approved and (keys := needing_approval(merged, file)):
        raise _refusal(file, fingerprint, keys)
    return merged


def merge(options: Options, file: ProjectFile, *, approved: bool) -> Options:
    """Apply the order of precedence. The result's `from_project` has the keys that took effect."""
    changes: dict[str, Any] = {}
    used, defaulted = {}, set(options.defaulted)
    for key, value in _applicable(options, file, approved):
        name = KEYS[key].name
        now = getattr(options, name)
        if key == "deny" and isinstance(options.policy, Policy):
            # A program's own `Policy` cannot be combined with the option, so extend that policy.
            changes["policy"] = with_denials(options.policy, Policy(deny=comma_separated(value)))
        elif key in ONLY_ADD:
            changes[name] = tuple(dict.fromkeys([*now, *value]))
            if not now:
                defaulted.add(name)
        elif key in _LIMITS and not approved and now is not None and now <= value:
            continue  # An unapproved file may tighten a stored limit, but not loosen it.
        else:
            changes[name] = value
            defaulted.add(name)
        used[key] = file.stated[key]
    merged = replace(options, **changes, defaulted=frozenset(defaulted))
    if merged.kind == "folder":
        # In the user's own folder nothing is set up, and a chat has no patch to check.
        pointless = {"setup", "verify"} if "chat" in options.interfaces else {"setup"}
        for key in used.keys() & pointless:
            merged = replace(merged, **{key: getattr(options, key)})
            del used[key]
    if approved:
        merged = _with_inherited_lines_approved(merged, file)
    return replace(merged, from_project=used, project_is_approved=approved)


def _with_inherited_lines_approved(options: Options, file: ProjectFile) -> Options:
    """A follow-up may have inherited the file's lines from a job that ran before its approval."""
    set_up, checks = options.inherited_set_up, options.inherited_checks
    if set_up and set_up.line == file.values.get("setup"):
        set_up = replace(set_up, unapproved=False)
    if checks and checks.lines == tuple(file.values.get("verify", ())):
        checks = replace(checks, unapproved=False)
    return replace(options, inherited_set_up=set_up, inherited_checks=checks)


def needing_approval(merged: Options, file: ProjectFile) -> list[str]:
    """The keys that took effect in `merged`, and that an unapproved file may not have."""

    def is_safe(key: str) -> bool:
        if key == "hide":
            return all(_stays_in(file.root, pattern) for pattern in file.values[key])
        return key in _HARMLESS or (key in _SAFE_IN_ISOLATION and merged.kind == "isolated")

    agent = ["agent"] if "agent" in merged.defaulted else []
    return [key for key in (*agent, *merged.from_project) if not is_safe(key)]


def _applicable(options: Options, file: ProjectFile, approved: bool) -> Iterator[tuple[str, Any]]:
    """Yield the keys that this command takes, and that nothing given or inherited overrides."""
    settled = {name for name in options.given if name not in ONLY_ADD}
    if settled & {"copy", "isolate"}:  # The two are one choice.
        settled |= {"copy", "isolate"}
    if options.inherited_checks:
        # The conversation's own patch may have been applied, and have edited the file.
        settled |= {"verify"} if approved else {"verify", "setup", "tests"}
    if options.inherited_set_up:
        settled.add("setup")
    if isinstance(options.policy, Policy):
        settled.add("allow")
    taken = {row.name for row in options_for(*options.interfaces)} - settled
    for key, value in file.values.items():
        is_no_change = isinstance(value, bool) and value == getattr(options, KEYS[key].name)
        if KEYS[key].name in taken and not is_no_change:
            yield key, value


def _stays_in(root: Path, pattern: Path) -> bool:
    """Whether a path or glob names only what is in the repository.

    To hide something else is not harmless: it may be the settings in which the user restricts the
    agent.
    """
    if ".." in pattern.parts or root not in pattern.parents:
        return False
    try:
        paths = chain([pattern], root.glob(str(pattern.relative_to(root))))
        return all(real_path(path).is_relative_to(root) for path in paths)
    except (ValueError, OSError):
        return False


def _refusal(file: ProjectFile, fingerprint: str, keys: list[str]) -> NotApproved:
    """An approval covers the whole file, so the user is shown all of it, and nothing is masked."""
    settings = []
    for key, value in file.stated.items():
        settings.append(toml_line(key, value))
        settings += [f"  # a symlink leads to {visible(real)}" for real in redirected(file, key)]
    reasons = []
    if never_safe := [f"`{key}`" for key in keys if key not in _SAFE_IN_ISOLATION]:
        reasons.append(f"it sets {', '.join(never_safe)}")
    if unconfined := [f"`{key}`" for key in keys if key in _SAFE_IN_ISOLATION]:
        reasons.append(f"its {', '.join(unconfined)} would run outside isolation")
    problem = f"{visible(str(file.path))} needs your approval: {', and '.join(reasons)}"
    return NotApproved(problem, file.root, fingerprint, settings)
