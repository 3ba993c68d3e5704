"""What to do, as a plain value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.launch.command import AgentLike, as_agent
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agenthost.policy.actions import as_tuple


@dataclass(frozen=True)
class Job:
    """An agent, a prompt and their terms. The fields are the options of `contenox run`.

    `agent` is the name of a declared one, or whatever `connect` takes.
    """

    agent: str | AgentLike
    prompt: str = ""
    _: KW_ONLY
    cwd: Path | None = None
    add_dir: Sequence[Path] = ()
    files: Sequence[Path] = ()
    session: str | None = None
    policy: Policy = field(default_factory=Policy)
    sandbox: bool = False
    sandbox_write: Sequence[Path] = ()
    mode: str | None = None
    settings: Mapping[str, str | bool] = field(default_factory=dict)
    record: Path | None = None

    @property
    def agent_name(self) -> str:
        return self.agent if isinstance(self.agent, str) else as_agent(self.agent).name


def policy_of(allow: str | Iterable[str], policy: Policy | PathLike | None) -> Policy:
    """The options `--allow` and `--policy` as one policy. Kinds may have commas between them."""
    kinds = [kind.strip() for item in as_tuple(allow) for kind in item.split(",") if kind.strip()]
    if not isinstance(policy, Policy):
        return Policy(kinds) if policy is None else Policy.load(policy, allow=kinds)
    if kinds:
        raise BadRequest("`allow` cannot add to a `Policy`; give those kinds to the policy itself")
    return policy
