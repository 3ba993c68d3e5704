"""What an agent may do: decisions by tool kind, refined by rules on paths, commands and tools."""

from agenthost.errors import PolicyError as PolicyError
from agenthost.policy.actions import TOOL_KINDS as TOOL_KINDS
from agenthost.policy.actions import Action as Action
from agenthost.policy.actions import Decision as Decision
from agenthost.policy.actions import Verdict as Verdict
from agenthost.policy.judging import MAX_PATH_LENGTH as MAX_PATH_LENGTH
from agenthost.policy.narrowest import narrowest_rules as narrowest_rules
from agenthost.policy.policy import Policy as Policy
from agenthost.policy.policy import extended as extended
from agenthost.policy.policy import lists_to_ask as lists_to_ask
from agenthost.policy.policy import may_allow as may_allow
from agenthost.policy.policy import may_permit as may_permit
from agenthost.policy.policy import restricts as restricts
from agenthost.policy.rules import Rule as Rule
from agenthost.policy.shell import same_command as same_command
