"""`Terms`: which kind of workplace a job has, and what follows from that before it exists."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from agenthost.errors import BadRequest, SandboxError
from agenthost.patches.baseline import STATE_FILE, Baseline
from agenthost.patches.repository import Repository, root_of
from agenthost.policy import Policy, denials_of
from agenthost.policy.isolation import isolated_policy
from agenthost.profiles.profile import profile_for
from agentregistry import ResolvedAgent

Kind = Literal["folder", "copy", "isolated"]
IN_WORDS: Mapping[Kind, str] = {
    "folder": "in the folder itself",
    "copy": "in a copy",
    "isolated": "isolated",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """The options with which a line first ran. It keeps them wherever it runs again."""

    allow_host: tuple[str, ...] = ()
    show: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    sandbox_write: tuple[Path, ...] = ()
    sandbox: bool = False
    is_masked: bool = False
    """Whether the line had a secret in it, which was not saved. It cannot be run again then."""
    at_root: bool = False
    """Whether it runs at the repository's root, as a project file's lines do."""
    unapproved: bool = False
    """Whether it is from a project file that the user had not approved. It then runs only in
    isolation, and a set-up gets no more of a network than a check.
    """


@dataclass(frozen=True)
class SetUp(Access):
    """A `--setup` line."""

    line: str


@dataclass(frozen=True)
class Checks(Access):
    """The `--verify` lines, and the options that say how to judge them."""

    lines: tuple[str, ...]
    once: bool = False
    tests: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()


@dataclass(frozen=True)
class Terms:
    """The terms on which a job works.

    They are saved with its record and its named session, and so outlast any copy.
    """

    kind: Kind
    root: Path
    """The user's folder, to which the paths of a patch are relative."""
    head: str | None = None
    """The commit that was checked out there when the work began, if there was one."""
    hidden: tuple[Path, ...] = ()
    """The paths and globs that were given with `--hide`, and all that the globs have matched."""
    set_up: SetUp | None = None
    checks: Checks | None = None
    denials: Mapping[str, Any] | None = None
    """For a copy, what its policy denies, as the JSON of a policy."""
    version: Literal[1] = 1

    def begun_in(self, cwd: Path) -> Self:
        """These terms for work that begins now, in the working folder `cwd`. This runs git."""
        repository = Repository.at(root := root_of(cwd))
        return replace(self, root=root, head=repository.head() if repository else None)

    def denying_as(self, policy: Policy) -> Self:
        """These terms with the policy's denials, which later work on a copy's patch inherits."""
        denials = denials_of(policy).as_json()
        has_any = denials["deny"] or denials["rules"]
        return replace(self, denials=denials) if has_any and not self.in_place else self

    @classmethod
    def from_version_1_copy(cls, copy: Path) -> Self:
        """Read the terms from a session's copy, which is where its first version had them."""
        root, hidden = Baseline.open(copy).root, []
        isolated = json.loads((copy / STATE_FILE).read_bytes()).get("isolated")
        with suppress(FileNotFoundError):
            hidden = json.loads((copy / "hidden.json").read_bytes())
        return cls(kind_of(copy=True, isolate=bool(isolated)), root, None, absolute(hidden))

    @property
    def in_place(self) -> bool:
        """Whether the agent's changes go straight to the user's folder."""
        return self.kind == "folder"

    @property
    def discards_agents_state(self) -> bool:
        """Whether what the agent writes in its own folders ends with the workplace."""
        return self.kind == "isolated"

    def masked(self, mask: Callable[[str], str]) -> Self:
        """These terms as they may be saved."""
        set_up, checks = self.set_up, self.checks
        if set_up and (line := mask(set_up.line)) != set_up.line:
            set_up = replace(set_up, line=line, is_masked=True)
        if checks and (lines := tuple(map(mask, checks.lines))) != checks.lines:
            checks = replace(checks, lines=lines, is_masked=True)
        return replace(self, set_up=set_up, checks=checks)

    def require_approval(self) -> None:
        """Refuse lines that were safe only in an earlier job's isolation, unless this is too."""
        lines = (self.set_up, self.checks)
        if not needs_sandbox(self.kind) and any(each and each.unapproved for each in lines):
            source = "the job's set-up or checks are from a project file that was not approved"
            raise BadRequest(f"{source}, so they run only in isolation", hint=("own_lines",))

    def as_json(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self), default=os.fspath)))


def kind_of(*, copy: bool, isolate: bool) -> Kind:
    return "isolated" if isolate else "copy" if copy else "folder"


def absolute(paths: Iterable[str | Path]) -> tuple[Path, ...]:
    """Spell an option's paths so that they mean the same in another folder, and drop repeats."""
    return tuple(dict.fromkeys(Path(os.path.expanduser(p)).absolute() for p in paths))  # noqa: PTH111


def can_continue(began: Kind, wanted: Kind, *, by_default: bool) -> bool:
    """Whether a job that asks for `wanted` may go on with a conversation, whose kind cannot change.

    A stored `--copy` means "at least a copy", so an isolated session satisfies it.
    """
    return wanted in ("folder", began) or (by_default and began == "isolated")


def needs_sandbox(kind: Kind) -> bool:
    return kind == "isolated"


def default_policy(kind: Kind, denials: Policy, agent: ResolvedAgent, *, is_opened: bool) -> Policy:
    """The policy of a job whose user chose none, but for the `denials` of `--deny`.

    An MCP server with no URL runs inside the sandbox. It can act outside only if the user has
    opened a host or a real folder.
    """
    if kind != "isolated":
        return denials
    is_opened = is_opened or bool(agent.config.sandbox_write)
    acts_outside = {server.name: is_opened or bool(server.url) for server in agent.mcp_servers}
    has_own = bool((profile := profile_for(agent)) and profile.has_remote_tools)
    return isolated_policy(denials, acts_outside, has_remote_tools=has_own)


def require_possible(kind: Kind, *, more_folders: bool, patch_is_dropped: bool) -> None:
    """Raise if such a workplace cannot serve a job, before any time is spent on making it."""
    if kind == "copy" and more_folders:
        raise BadRequest("a copy is of one folder, so no other can be added to it")
    if kind != "folder" and patch_is_dropped:
        raise BadRequest("with no history, the copy's patch would be lost", hint=("apply",))
    if kind == "isolated":
        from agenthost.sandbox.bubblewrap import find_bubblewrap

        try:
            find_bubblewrap(offline=True)
        except SandboxError as error:
            raise SandboxError(str(error), hint=("copy_instead",)) from error
