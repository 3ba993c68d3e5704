"""`Job`, the description of a job as a plain value that can be sent to another process."""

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

_TAKEN_AS_GIVEN = (
    *("session", "mode", "sandbox", "isolate", "copy", "apply", "strict", "verify", "retries"),
    *("idle_timeout", "max_steps", "max_cost", "no_history"),
)


@dataclass(frozen=True)
class Job:
    """An agent, a prompt, and the options of `contenox run`.

    `agent` is the name of a declared agent, or anything that `connect` takes.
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
    """Whether an empty turn is a failure even for a chain or a slash command."""
    idle_timeout: float | None = None
    record: Path | None = None
    hide: Sequence[Path] = ()
    allow_host: Sequence[str] = ()
    isolate: bool = False
    pass_env: Sequence[str] = ()
    policy_is_chosen: bool = True
    """Whether the user gave `--allow` or `--policy`. If not, isolation allows all but `--deny`."""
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
    batch: Mapping[str, Any] | None = None
    """The job's place in a batch, if any. The batch then applies patches and prunes the history."""

    def __post_init__(self) -> None:
        for name in ("retries", "max_steps", "max_cost"):
            if (number := getattr(self, name)) is not None and not 0 <= number < math.inf:
                raise BadRequest(f"the {name.replace('_', ' ')} must be a number, 0 or more")
        if self.verify is not None and not self.verify.strip():
            raise BadRequest("the command to verify with is empty; give one, such as `pytest -q`")

    @property
    def has_checks(self) -> bool:
        return self.verify is not None or self.schema is not None

    def options(self) -> dict[str, Any]:
        """The options as JSON, for the job's record."""

        def plain(value: Any) -> Any:
            if isinstance(value, Policy):
                return value.as_json()
            return dict(value) if isinstance(value, Mapping) else os.fspath(value)

        names = {each.name for each in fields(self)} - {"agent", "prompt", "must_speak", "watched"}
        names -= {"policy_is_chosen", *(() if self.batch else ["batch"])}
        given = {name: getattr(self, name) for name in sorted(names)}
        # `--continue` reads these back, perhaps from another folder.
        given["add_dir"] = [folder.absolute() for folder in self.add_dir]
        return dict(json.loads(json.dumps(given, default=plain)))

    @property
    def agent_name(self) -> str:
        return self.agent if isinstance(self.agent, str) else as_agent(self.agent).name


def job_of(agent: str | AgentLike, prompt: str, options: Mapping[str, Any]) -> Job:
    """Build a job from options named as the keywords of `agenthost.run`. None means not given."""
    given = {name: value for name, value in options.items() if value is not None}
    allow, policy = given.get("allow", ()), given.get("policy")
    model = {"model": given["model"]} if given.get("model") else {}
    as_fields: dict[str, Any] = {
        **{name: given[name] for name in _TAKEN_AS_GIVEN if name in given},
        **{name: Path(given[name]) for name in ("cwd", "record") if name in given},
        **{name: paths_of(given.get(name, ())) for name in ("add_dir", "sandbox_write", "hide")},
        **{name: as_tuple(given.get(name, ())) for name in ("allow_host", "pass_env")},
    }
    return Job(
        agent,
        prompt,
        files=paths_of(given.get("file", ())),
        policy=policy_of(allow, given.get("deny", ()), policy),
        policy_is_chosen=bool(allow) or policy is not None,
        settings=model | dict(given.get("set", {})),
        schema=_schema_of(given.get("schema")),
        **as_fields,
    )


def paths_of(given: PathLike | Iterable[PathLike]) -> tuple[Path, ...]:
    """Accept one path where several may be given."""
    return tuple(map(Path, [given] if isinstance(given, str | os.PathLike) else given))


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


def _schema_of(given: Mapping[str, Any] | PathLike | None) -> Mapping[str, Any] | bool | None:
    """The option `--schema`, read and checked. jsonschema is slow to import, and seldom needed."""
    if given is None:
        return None
    from agenthost.jobs.schema import load_schema

    schema: Mapping[str, Any] | bool = load_schema(given)
    return schema


def _kinds(given: Kinds) -> list[str]:
    """Kinds may have commas between them."""
    return [kind.strip() for item in as_tuple(given) for kind in item.split(",") if kind.strip()]
