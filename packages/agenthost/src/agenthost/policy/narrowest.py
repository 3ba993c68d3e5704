"""The narrowest rules that would allow what was denied, as text to paste into a policy file."""

import glob
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agenthost.errors import PolicyError
from agenthost.policy.actions import FILE_KINDS, MCP_PREFIX, Action, Argv, known_kind
from agenthost.policy.file import as_toml
from agenthost.policy.lines import parts_of
from agenthost.policy.policy import Policy, extended
from agenthost.policy.rules import Rule, warnings_about
from agenthost.policy.shell import join_words, plain_argv, runs_anything
from agenthost.policy.workspace import PathLike, Workspace, as_named, as_resolved

MAX_ADVICE_LENGTH = 2000
MAX_ADVISED_PATHS = 50


def narrowest_rules(
    policy: Policy, actions: Sequence[Action], cwd: PathLike, folders: Sequence[PathLike] = ()
) -> str | None:
    """The TOML of the narrowest rules that would make `policy` allow all the `actions`.

    The rules are tested against the actions before they are returned. The result is None if none
    would work, as when an existing rule denies an action, or if the text would be too long.
    """

    def refused(by: Policy, among: Iterable[Action]) -> list[Action]:
        return [each for each in among if by.judge(each, cwd, folders=folders).decision != "allow"]

    if sum(len(action.paths) for action in actions) > MAX_ADVISED_PATHS:
        return None
    workspace = Workspace(cwd, folders)
    rules: list[Rule] = []
    try:
        for action in refused(policy, actions):
            if (action.tool or "").startswith(MCP_PREFIX):
                rules.append(Rule("allow", tools=[glob.escape(action.tool or "")]))
            elif action.kind == "execute":
                argvs = dict.fromkeys(_commands_in(action, workspace))
                left = [argv for argv in argvs if refused(policy, [replace(action, command=argv)])]
                rules.append(Rule("allow", commands=list(map(join_words, left))))
            else:
                rules.append(_rule_for(action, workspace))
    except (ValueError, OSError, PolicyError):  # There is nothing that a rule could name.
        return None
    text = "\n".join(map(as_toml, dict.fromkeys(rules)))
    # TOML has no way to write half of a surrogate pair, which stands for a byte that is not UTF-8.
    if len(text) > MAX_ADVICE_LENGTH or re.search(r"\\ud[89a-f]", text):
        return None
    if any(any(warnings_about(rule)) for rule in rules) or refused(
        extended(policy, rules), actions
    ):
        return None
    return text or None


def _commands_in(action: Action, workspace: Workspace) -> list[Argv]:
    argvs = [part.argvs[-1] for part in parts_of(action, workspace) if part.argvs]
    return list(filter(_has_a_pattern, argvs or [plain_argv(action.command or ()) or ()]))


def _has_a_pattern(argv: Argv) -> bool:
    """Whether a command can be written as a pattern without allowing far more than itself.

    A `*` in a pattern is always a wildcard, so the pattern for `git *` would allow all of git. Any
    arguments may follow a pattern, so the one for `sh` would allow every command.
    """
    if not argv or runs_anything(argv):
        return False
    return "*" not in argv[0] and not any(set(word) == {"*"} for word in argv)


def _rule_for(action: Action, workspace: Workspace) -> Rule:
    kind = known_kind(action.kind)
    if action.tool and kind not in FILE_KINDS:
        return Rule("allow", [kind], tools=[glob.escape(action.tool)])
    paths = [workspace.cwd / path for path in action.paths]
    globs = (_glob_for(view(path), workspace) for path in paths for view in (as_named, as_resolved))
    return Rule("allow", [kind], list(dict.fromkeys(globs)))


def _glob_for(path: str, workspace: Workspace) -> str:
    for cwd in (workspace.resolved, workspace.named):
        if path.startswith(cwd):
            path = "./" + path.removeprefix(cwd)
    return re.sub(
        r"[*?\[\]\\$%{,;|\xa0\u200b\ufeff]|\s(?=[.~]|\Z)", r"\\\g<0>", path.removesuffix("/") or "/"
    )
