"""What to do, as a plain value."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any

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
    hide: Sequence[Path] = ()
    allow_host: Sequence[str] = ()
    isolate: bool = False
    pass_env: Sequence[str] = ()
    policy_is_chosen: bool = True
    """False if the user at most denied some kinds. Isolation then allows the others."""
    copy: bool = False
    apply: bool = False
    strict: bool = False
    verify: str | None = None
    schema: Mapping[str, Any] | bool | None = None
    retries: int = 0
    max_steps: int | None = None
    max_cost: float | None = None
    no_history: bool = False
    watched: bool = True
    """Whether to look at what changes on disk."""

    def __post_init__(self) -> None:
        for name in ("retries", "max_steps", "max_cost"):
            if (number := getattr(self, name)) is not None and not 0 <= number < math.inf:
                raise BadRequest(f"the {name.replace('_', ' ')} must be a number, 0 or more")
        if self.verify is not None and not self.verify.strip():
            raise BadRequest("the command to verify with is empty; give one, such as `pytest -q`")
        if self.retries and not self.has_checks:
            raise BadRequest("there is no check to retry after", hint=("checks",))

    @property
    def has_checks(self) -> bool:
        return self.verify is not None or self.schema is not None

    def options(self) -> dict[str, Any]:
        """All but the agent and the prompt, as JSON."""

        def plain(value: Any) -> Any:
            if isinstance(value, Policy):
                return value.as_json()
            return dict(value) if isinstance(value, Mapping) else os.fspath(value)

        names = {each.name for each in fields(self)} - {"agent", "prompt", "must_speak", "watched"}
        names.remove("policy_is_chosen")
        given = {name: getattr(self, name) for name in sorted(names)}
        # `--continue` reads these back, perhaps from another folder.
        given["add_dir"] = [folder.absolute() for folder in self.add_dir]
        return dict(json.loads(json.dumps(given, default=plain)))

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


def schema_of(given: Mapping[str, Any] | PathLike | None) -> Mapping[str, Any] | bool | None:
    """The option `--schema`, read and checked. jsonschema is slow to import, and seldom needed."""
    if given is None:
        return None
    from agenthost.jobs.schema import load_schema

    schema: Mapping[str, Any] | bool = load_schema(given)
    return schema


def _kinds(given: Kinds) -> list[str]:
    """Kinds may have commas between them."""
    return [kind.strip() for item in as_tuple(given) for kind in item.split(",") if kind.strip()]
