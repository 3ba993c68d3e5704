"""What to do, as a plain value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.launch.command import AgentLike, as_agent
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agenthost.policy.actions import as_tuple

Kinds = str | Iterable[str]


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
    must_speak: bool = False
    """Whether a chain or a slash command fails too, if its turn has nothing to show."""
    idle_timeout: float | None = None
    record: Path | None = None

    @property
    def agent_name(self) -> str:
        return self.agent if isinstance(self.agent, str) else as_agent(self.agent).name


def policy_of(allow: Kinds, deny: Kinds, policy: Policy | PathLike | None) -> Policy:
    """The options `--allow`, `--deny` and `--policy` as one policy."""
    allow, deny = _kinds(allow), _kinds(deny)
    if policy is None:
        return Policy(allow, deny=deny)
    if not isinstance(policy, Policy):
        return Policy.load(policy, allow=allow, deny=deny)
    if allow or deny:
        raise BadRequest("`allow` and `deny` cannot add to a `Policy`; give it those kinds itself")
    return policy


def _kinds(given: Kinds) -> list[str]:
    """Kinds may have commas between them."""
    return [kind.strip() for item in as_tuple(given) for kind in item.split(",") if kind.strip()]
