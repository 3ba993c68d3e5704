"""`Job`, the description of a job as a plain value that can be sent to another process."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest
from agenthost.jobs.follow_up import as_follow_up, working_folder
from agenthost.jobs.options import Options, options_for
from agenthost.jobs.values import comma_separated
from agenthost.launch.command import AgentLike, as_agent
from agenthost.policy import Policy


@dataclass(frozen=True)
class Job:
    """An agent, a prompt and options. `job_of` also reads the files that the options name.

    `agent` is the name of a declared agent, or anything that `connect` takes.
    """

    agent: str | AgentLike
    prompt: str = ""
    options: Options = field(default_factory=Options)
    _: KW_ONLY
    policy: Policy = field(default_factory=Policy)
    schema: Mapping[str, Any] | bool | None = None
    must_speak: bool = False
    """Whether an empty turn is a failure even for a chain or a slash command."""
    checks_login: bool = False
    """Whether to ask the agent for the status of its login before the prompt is sent."""
    has_task: bool = True
    """Whether the prompt is the user's. Our own check of a connection asks for no action."""
    compares_files: bool = True
    """Whether to look at what changes on disk."""
    batch: Mapping[str, Any] | None = None
    """The job's place in a batch, if any. The batch then prunes the history."""

    @property
    def agent_name(self) -> str:
        return name_of(self.agent)

    @property
    def policy_is_chosen(self) -> bool:
        """Whether the user said what is allowed, and not only what is denied."""
        return bool(self.options.allow) or self.options.policy is not None

    def options_as_json(self) -> dict[str, Any]:
        """The options for the job's record. Paths are made absolute, for any later reader."""
        saved = {each.name: getattr(self.options, each.name) for each in options_for("python")}
        del saved["set"]
        saved |= {"settings": self.options.settings, "retries": self.options.retries or 0}
        saved |= {"verify": self.options.verify_as_json}
        saved |= {"policy": self.policy.as_json(), "schema": self.schema}
        saved |= {"batch": self.batch} if self.batch else {}

        def plain(value: Any) -> Any:
            return os.fspath(value.absolute()) if isinstance(value, Path) else dict(value)

        return dict(json.loads(json.dumps(saved, default=plain, sort_keys=True)))


def job_of(agent: str | AgentLike, prompt: str, options: Options) -> Job:
    """Build a job. This blocks: it reads what a session hands on, and the files that options name.

    A batch has a project file for each task, and so reads those itself.
    """
    if options.from_ is not None:
        from agenthost.jobs.takeover import taking_over

        options = taking_over(options)
    options = as_follow_up(name_of(agent), options)
    if options.project and "batch" not in options.interfaces:
        from agenthost.jobs.project.defaults import project_file_for, with_project

        if file := project_file_for(working_folder(options), required="project" in options.given):
            options = with_project(options, file)
    policy, schema = policy_of(options.allow, options.deny, options.policy), None
    if options.schema is not None:
        from agenthost.checks.schema import load_schema  # jsonschema is slow to import.

        schema = load_schema(options.schema)
    return Job(agent, prompt, options, policy=policy, schema=schema)


def name_of(agent: str | AgentLike) -> str:
    return agent if isinstance(agent, str) else as_agent(agent).name


def policy_of(allow: Iterable[str], deny: Iterable[str], policy: Policy | Path | None) -> Policy:
    """The options `--allow`, `--deny` and `--policy` as one policy."""
    allow, deny = comma_separated(allow), comma_separated(deny)
    if policy is None:
        return Policy(allow, deny=deny)
    if not isinstance(policy, Policy):
        return Policy.load(policy, allow=allow, deny=deny)
    if allow or deny:
        raise BadRequest("`allow` and `deny` cannot add to a `Policy`; give it those kinds itself")
    return policy
