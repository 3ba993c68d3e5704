"""What an agent may do: a decision for each tool kind, refined by rules.

Start with `policy.py`, whose `Policy.judge` turns an `Action` into a `Verdict`. One principle runs
through the folder. A rule that allows must match narrowly, and only what it fully understands
(`covers`). A rule that asks or denies must match widely, even on suspicion (`catches`).

- `actions`: the types that are judged and returned.
- `judging`, `rules`, `patterns`, `globs`: matching, from a list of rules down to one glob.
- `shell`, `lines`: parsing a command, and a shell line of several commands.
- `workspace`: the session's folders and their symlinks, as rules see them.
- `mistakes`, `meanings`: patterns in another tool's syntax, and what they were meant to match.
- `file`: reading a policy file.
- `isolation`: the policy of an isolated job whose user chose none.
- `narrowest`: suggesting the rule that would allow a denied action.
"""

from agenthost.errors import PolicyError as PolicyError
from agenthost.policy.actions import TOOL_KINDS as TOOL_KINDS
from agenthost.policy.actions import Action as Action
from agenthost.policy.actions import Verdict as Verdict
from agenthost.policy.policy import Policy as Policy
from agenthost.policy.policy import allows_kind as allows_kind
from agenthost.policy.policy import anywhere as anywhere
from agenthost.policy.policy import denials_of as denials_of
from agenthost.policy.policy import extended as extended
from agenthost.policy.policy import lists_to_ask as lists_to_ask
from agenthost.policy.policy import may_allow as may_allow
from agenthost.policy.policy import may_permit as may_permit
from agenthost.policy.policy import restricts as restricts
from agenthost.policy.policy import with_denials as with_denials
from agenthost.policy.rules import Rule as Rule
from agenthost.policy.shell import same_command as same_command
from agenthost.policy.workspace import MAX_PATH_LENGTH as MAX_PATH_LENGTH
