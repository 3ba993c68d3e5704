"""The policy of an isolated job whose user chose none.

Isolation contains what the agent does, so nearly everything is allowed. The exception is an MCP
server that can act outside, such as one that opens a pull request.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from agenthost.policy.actions import MCP_PREFIX, Action, Verdict
from agenthost.policy.policy import Policy, extended, with_denials
from agenthost.policy.rules import Rule

_WHY = "can act outside the isolated copy, so it needs approval"


@dataclass(frozen=True)
class OutsideTools(Rule):
    """Asks about the tools of every MCP server that is not known to be `contained`.

    That includes a server which only the agent's own settings name. A call that does not name its
    tool is suspected only if some server is known to act outside, and only if its kind is `other`.
    """

    contained: tuple[str, ...] = ()
    any_acts_outside: bool = False

    def _catches_tool(self, action: Action) -> bool | None:
        if (action.tool or "").startswith(tuple(f"{MCP_PREFIX}{n}__" for n in self.contained)):
            return False
        caught = super()._catches_tool(action)
        is_suspect = self.any_acts_outside and action.kind == "other"
        return None if caught is None and is_suspect else bool(caught)

    def _verdict(self, number: int, *, is_certain: bool) -> Verdict:
        # The user never wrote this rule, so its number and its glob would tell them nothing.
        what = "an MCP tool" if is_certain else "it may be an MCP tool, which"
        return Verdict("ask", f"{what} {_WHY}", by_rule=True)


def isolated_policy(
    denials: Policy, acts_outside: Mapping[str, bool], *, has_remote_tools: bool = False
) -> Policy:
    """Allow all but what `denials` denies, and the MCP tools that can act outside.

    `acts_outside` tells that of each declared server, by its name. `has_remote_tools` says that the
    agent brings such tools of its own.
    """
    rule = OutsideTools(
        "ask",
        tools=f"{MCP_PREFIX}*",
        contained=tuple(name for name, outside in acts_outside.items() if not outside),
        any_acts_outside=has_remote_tools or any(acts_outside.values()),
    )
    return extended(with_denials(Policy("all"), denials), [rule])


def is_isolated_policy(policy: Policy) -> bool:
    return any(isinstance(rule, OutsideTools) for rule in policy._rules)


def expects_no_question(policy: Policy) -> bool:
    """Whether a policy allows everything, except MCP tools of a sort that the job was not given."""
    return policy.allows_everything or (
        all(isinstance(rule, OutsideTools) and not rule.any_acts_outside for rule in policy._rules)
        and all(setting.decision == "allow" for setting in policy._kinds.values())
    )
