"""The table of a job's options. The command line, Python, `agent set` and batches all read it.

To add an option, add a field to `Options`, and a key to `Keywords` if Python takes it. Then use it
where it matters, as `job.options.NAME`, and describe it in the manual.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from agenthost.errors import BadRequest
from agenthost.jobs import values as v
from agenthost.local.folders import PathLike
from agenthost.policy import Policy
from agenthost.workplaces.terms import Checks, Kind, SetUp, Terms, absolute, kind_of

Interface = Literal["run", "chat", "batch", "verify", "python"]
"""What takes options: four commands, and the functions of the same names."""

_NO_CHECK = "there is no check to judge by"
# The other options are about an agent, which `verify` does not have.
_WITHOUT_AN_AGENT = {
    *("cwd", "strict", "verify", "verify_once", "tests", "accept", "setup", "timeout", "copy"),
    *("hide", "show", "allow_host", "pass_env", "quiet", "trust"),
}


@dataclass(frozen=True)
class Option:
    """One row of the table."""

    type: v.ValueType
    metavar: str
    """What `--help` shows in place of the value. It is empty for a switch."""
    group: str
    """Its heading in `--help`."""
    help: str
    not_for: Collection[Interface] = ()
    needs: Sequence[str] = ()
    """Options of which one must be in effect too. If none is, this one is refused with the message
    `unmet`, or is ignored if it is a stored default.
    """
    unmet: str = ""
    can_be_stored: bool = True
    """Whether `agent set` takes it. One that describes a single job makes no sense as a default."""
    keyword: str = ""
    """Its name in Python, if that is not the name of its field."""
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.keyword.rstrip("_").replace("_", "-")

    def read(self, given: Any) -> Any:
        """Convert a value, or raise `BadRequest`. The error omits it, as it may be a secret."""
        try:
            return self.type.read(given)
        except (ValueError, TypeError, OverflowError):
            problem = f"`{self.flag[2:]}` must be {self.type.expected}"
            raise BadRequest(problem, hint=("option", self.flag)) from None


def _option(type: v.ValueType, metavar: str, group: str, help: str, **rules: Any) -> Any:
    return field(
        default=type.default, metadata={Option: Option(type, metavar, group, help, **rules)}
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """The values of a job's options. Create one with `read_options`."""

    # fmt: off
    cwd: Path | None = _option(v.PATH, "DIR", "Agent",
        "The working folder. Default: the current one.", can_be_stored=False)
    add_dir: Sequence[Path] = _option(v.PATHS, "DIR", "Agent",
        "Another folder that the agent may use.")
    files: Sequence[Path] = _option(v.PATHS, "PATH", "Agent",
        "Attach a text or image file to the prompt.", keyword="file", can_be_stored=False)
    mode: str | None = _option(v.TEXT, "ID", "Agent",
        "Switch the agent to this mode.")
    model: str | None = _option(v.TEXT, "NAME", "Agent",
        "The same as --set model=NAME.")
    set: Sequence[tuple[str, str | bool]] = _option(v.SETTINGS, "OPTION=VALUE", "Agent",
        "Set one of the agent's own options.")

    allow: Sequence[str] = _option(v.TEXTS, "KINDS", "Most used",
        "Allow these kinds of action, such as edit,execute, or all.")
    deny: Sequence[str] = _option(v.TEXTS, "KINDS", "Policy",
        "Deny these kinds of action, whatever else allows them.")
    policy: Policy | Path | None = _option(v.POLICY, "FILE", "Policy",
        "A TOML file of rules.")
    strict: bool = _option(v.SWITCH, "", "Policy",
        "Fail on a denial, on a change that was not allowed, or on changed tests.")

    verify: Sequence[str] = _option(v.LINES, "LINE", "Most used",
        "A shell line that must pass on the patch. It also runs without it, for a verdict.")
    verify_once: bool = _option(v.SWITCH, "", "Checks",
        "Run the checks on the patch alone, if they are slow or have effects.",
        needs=["verify"], unmet=_NO_CHECK)
    tests: Sequence[str] = _option(v.GLOBS, "GLOB", "Checks",
        "More files that count as tests, besides those with the usual names.",
        needs=["verify"], unmet=_NO_CHECK)
    accept: Sequence[str] = _option(v.ACCEPTED, "WHAT", "Checks",
        "changed-tests, if a test is wrong; old-failures, if others may go on failing.",
        needs=["verify"], unmet=_NO_CHECK)
    setup: str | None = _option(v.LINE, "LINE", "Checks",
        "A shell line that installs dependencies in the copy, for the agent and for each check.",
        needs=["copy", "isolate"], unmet="only a copy needs a set-up")
    schema: Mapping[str, Any] | bool | Path | None = _option(v.SCHEMA, "FILE", "Checks",
        "A JSON Schema for the reply. Only the JSON is printed.", not_for=["chat"])
    retries: int | None = _option(v.COUNT, "N", "Most used",
        "Tell the agent why a check failed, and let it try again, up to N times.", not_for=["chat"],
        needs=["verify", "schema", "from_"], unmet="there is no check to retry after")

    timeout: float | None = _option(v.DURATION, "DURATION", "Most used",
        "Give up after this long, such as 90s or 15m, start-up included.")
    idle_timeout: float | None = _option(v.DURATION, "DURATION", "Limits",
        "Give up if the agent is silent this long, unless it waits for Contenox or you.")
    max_steps: int | None = _option(v.COUNT, "N", "Limits",
        "Cancel the job after more than N tool calls.")
    max_cost: float | None = _option(v.AMOUNT, "AMOUNT", "Limits",
        "Cancel the job if the agent reports a higher cost.")

    isolate: bool = _option(v.SWITCH, "", "Most used",
        "Work in a sandboxed copy, with a closed network and your home folder hidden. "
        "There the agent may edit and run commands without asking.")
    copy: bool = _option(v.SWITCH, "", "Most used",
        "Work in a private copy, and keep the changes as a patch.")
    apply: bool = _option(v.SWITCH, "", "Most used",
        "Apply the copy's patch to the real folder, if the job succeeds.", not_for=["batch"],
        needs=["copy", "isolate"], unmet="only a copy's patch can be applied")
    commit: bool = _option(v.SWITCH, "", "Most used",
        "Put the patch on a new branch, contenox/ID, if the job succeeds.")
    branch: str | None = _option(v.TEXT, "NAME", "Isolation",
        "The name for that branch. Implies --commit.", can_be_stored=False)
    from_: str | None = _option(v.TEXT, "JOB", "Isolation",
        "Start in a copy that has this job's patch, with any conflicts marked.", not_for=["batch"],
        can_be_stored=False)
    sandbox: bool = _option(v.SWITCH, "", "Isolation",
        "Enforce the policy on writes, with bubblewrap.")
    sandbox_write: Sequence[Path] = _option(v.PATHS, "DIR", "Isolation",
        "Keep this writable in the sandbox. Implies --sandbox.")
    hide: Sequence[Path] = _option(v.PATHS, "PATH", "Isolation",
        "Hide this file or folder from the agent. Implies --sandbox.")
    show: Sequence[Path] = _option(v.PATHS, "PATH", "Isolation",
        "Let the agent and the checks read this hidden or ignored path, such as .env.",
        needs=["copy", "isolate", "sandbox"], unmet="nothing is hidden in your own folder")
    allow_host: Sequence[str] = _option(v.TEXTS, "HOST[:PORT]", "Isolation",
        "Block all hosts but this and the agent's own. Implies --sandbox.")
    pass_env: Sequence[str] = _option(v.VARIABLES, "NAME", "Isolation",
        "Pass this variable to an isolated agent, and to the set-up.",
        needs=["isolate", "setup"], unmet="only an isolated agent is without your variables")
    real_key: bool = _option(v.SWITCH, "", "Isolation",
        "Give an isolated agent its API key itself, and not a placeholder.",
        needs=["isolate"], unmet="only an isolated agent gets a placeholder")

    session: str | None = _option(v.TEXT, "NAME", "Most used",
        "Start or continue the session of this name.", not_for=["batch"], can_be_stored=False)
    continue_: bool = _option(v.SWITCH, "", "Lifecycle",
        "Continue this agent's latest session in this folder.", not_for=["batch"],
        can_be_stored=False)
    keep: float | None = _option(v.DURATION, "DURATION", "Lifecycle",
        "Leave the agent running that long, for this session's next prompt.",
        not_for=["chat", "batch", "python"],
        needs=["session", "continue_"], unmet="only a session's agent can be kept")
    detach: bool = _option(v.SWITCH, "", "Lifecycle",
        "Print the job's id, and run it in the background.", not_for=["chat", "batch"],
        can_be_stored=False)
    no_history: bool = _option(v.SWITCH, "", "Lifecycle",
        "Keep no record of this job.", not_for=["batch"])
    quiet: bool = _option(v.SWITCH, "", "Lifecycle",
        "Show no progress and no summary.", not_for=["chat", "batch", "python"])
    project: bool = _option(v.SWITCH, "", "Lifecycle",
        "Take defaults from the repository's contenox.toml.")
    trust: bool = _option(v.SWITCH, "", "Lifecycle",
        "Approve that file as it is now, without a question.", can_be_stored=False,
        needs=["project"], unmet="no project file is read, so there is none to approve")
    no_defaults: bool = _option(v.SWITCH, "", "Lifecycle",
        "Ignore the defaults from `agent set`.", not_for=["python"], can_be_stored=False)

    no_stdin: bool = _option(v.SWITCH, "", "Options",
        "Do not add piped stdin to the prompt.", not_for=["chat", "python"])
    record: Path | None = _option(v.PATH, "FILE", "Options",
        "Save a recording of every frame, for mockpeer to replay.", not_for=["batch"],
        can_be_stored=False)
    # fmt: on

    defaulted: frozenset[str] = frozenset()
    """The options whose values are defaults, such as those that are stored for the agent."""
    given: frozenset[str] = field(default=frozenset(), compare=False)
    """The options that were given for this very job, even if as false or empty."""
    interfaces: tuple[Interface, ...] = field(default=(), compare=False)
    """The command or Python function for which these options were read."""
    from_project: Mapping[str, Any] = field(default_factory=dict)
    """The keys of the project file that took effect, with their values as written there."""
    project_is_approved: bool = False

    inherited_set_up: SetUp | None = None
    inherited_checks: Checks | None = None
    inherited_denials: Mapping[str, Any] | None = None

    def inheriting(self, earlier: Terms) -> Self:
        """These options for work that goes on from an earlier job's. They cannot unhide a path.

        They take that job's set-up, checks and denials, unless they name their own.
        """
        checks = earlier.checks if self.inherited_checks or not self._names("verify") else None
        set_up = None if self._names("setup") else earlier.set_up
        for flag, taken in {"--verify": checks, "--setup": set_up}.items():
            if taken and taken.is_masked:
                problem = "a line of the earlier job had a secret in it, and so was not saved"
                raise BadRequest(problem, hint=("needs", f"its {flag} again"))
        return replace(
            self,
            hide=absolute([*earlier.hidden, *self.hide]),
            verify=checks.lines if checks else self.verify,
            defaulted=self.defaulted - {"verify"} if checks else self.defaulted,
            inherited_set_up=set_up,
            inherited_checks=checks,
            inherited_denials=None if self._names("deny", "policy") else earlier.denials,
        )

    @property
    def set_up(self) -> SetUp | None:
        own = SetUp(self.setup, **self._access_of("setup")) if self.setup else None
        return self.inherited_set_up or own

    @property
    def checks(self) -> Checks | None:
        if not self.verify:
            return None
        checks = self.inherited_checks or Checks(tuple(self.verify), **self._access_of("verify"))
        return replace(
            checks,
            once=checks.once or self.verify_once,
            tests=tuple(dict.fromkeys([*checks.tests, *self.tests])),
            accept=tuple(self.accept) or checks.accept,
        )

    @property
    def verify_as_json(self) -> str | Sequence[str] | None:
        """Records have a single line as a string, which scripts and named batches rely on."""
        return self.verify[0] if len(self.verify) == 1 else self.verify or None

    @property
    def shown(self) -> tuple[Path, ...]:
        return tuple(
            Path(os.path.normpath(p.parent.resolve() / p.name)) for p in absolute(self.show)
        )

    @property
    def commits(self) -> bool:
        return self.commit or self.branch is not None

    @property
    def lands(self) -> bool:
        """Whether the patch of a job that succeeds is applied or committed, unread."""
        return self.apply or self.commits

    @property
    def kind(self) -> Kind:
        """The kind of workplace that these ask for."""
        return kind_of(copy=self.copy, isolate=self.isolate)

    @property
    def settings(self) -> dict[str, str | bool]:
        """The agent's own options to set."""
        return ({"model": self.model} if self.model else {}) | dict(self.set)

    def _access_of(self, key: str) -> dict[str, Any]:
        """The `Access` fields of the "setup" or "verify" line, which it keeps for later runs."""
        return {
            "allow_host": tuple(self.allow_host),
            "show": self.shown,
            "pass_env": tuple(self.pass_env),
            "at_root": key in self.from_project,
            "unapproved": key in self.from_project and not self.project_is_approved,
        }

    def _names(self, *names: str) -> bool:
        """Whether one of these options was given for this very job."""
        return any(getattr(self, name) and name not in self.defaulted for name in names)

    def settled(self) -> Self:
        """Drop each default whose needs are not met, and raise `BadRequest` for any other option.

        A follow-up may inherit what an option needs, so call this only after that.
        """
        if self.verify_once and "old-failures" in self.accept:
            raise BadRequest("with one run of the checks, nothing tells which failures are old")
        dropped = {}
        for option in (each for each in TABLE if each.needs and getattr(self, each.name)):
            if all(getattr(self, name) == BY_NAME[name].type.default for name in option.needs):
                if option.name not in self.defaulted:
                    flags = " or ".join(BY_NAME[name].flag for name in option.needs)
                    raise BadRequest(option.unmet, hint=("needs", flags))
                dropped[option.name] = option.type.default
        return replace(self, **dropped, defaulted=self.defaulted.difference(dropped))


TABLE = tuple(
    replace(row, name=each.name, keyword=row.keyword or each.name)
    for each in fields(Options)
    if (row := each.metadata.get(Option))
)
BY_NAME = {option.name: option for option in TABLE}


class VerifyKeywords(TypedDict, total=False):
    """The types of the options that `agenthost.verify` takes."""

    cwd: PathLike | None
    strict: bool
    verify: str | Sequence[str] | None
    verify_once: bool
    tests: str | Sequence[str]
    accept: str | Sequence[str]
    setup: str | None
    timeout: float | None
    copy: bool
    hide: PathLike | Sequence[PathLike]
    show: PathLike | Sequence[PathLike]
    allow_host: str | Sequence[str]
    pass_env: str | Sequence[str]
    trust: bool


class BatchKeywords(VerifyKeywords, total=False):
    """The types of the options that `agenthost.batch` passes on to each job."""

    add_dir: PathLike | Sequence[PathLike]
    file: PathLike | Sequence[PathLike]
    mode: str | None
    model: str | None
    set: Mapping[str, str | bool] | None
    allow: str | Iterable[str]
    deny: str | Iterable[str]
    policy: Policy | PathLike | None
    schema: Mapping[str, Any] | PathLike | None
    retries: int
    idle_timeout: float | None
    max_steps: int | None
    max_cost: float | None
    project: bool
    isolate: bool
    real_key: bool
    commit: bool
    branch: str | None
    sandbox: bool
    sandbox_write: PathLike | Sequence[PathLike]


class Keywords(BatchKeywords, total=False):
    """The types of the options that `agenthost.run` takes."""

    apply: bool
    from_: str | None
    session: str | None
    continue_: bool
    detach: bool
    no_history: bool
    record: PathLike | None


def options_for(*interfaces: Interface) -> list[Option]:
    """The rows of the table that all of these take."""
    return [
        option
        for option in TABLE
        if not any(interface in option.not_for for interface in interfaces)
        and ("verify" not in interfaces or option.name in _WITHOUT_AN_AGENT)
    ]


def read_options(
    given: Mapping[str, Any],
    *interfaces: Interface,
    stored: Mapping[str, Sequence[str]] | None = None,
) -> Options:
    """Read the options that were `given` by keyword, over an agent's `stored` defaults.

    None means not given. A keyword that `interfaces` do not take raises `TypeError`, as in any
    call. A default is stored by its flag, with its values as typed, and may be for another command.
    """
    taken = {option.keyword: option for option in options_for(*interfaces)}
    if unknown := sorted(given.keys() - taken.keys()):
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    values = {taken[k].name: taken[k].read(given[k]) for k in given if given[k] is not None}
    by_flag, defaults = {option.flag: option for option in TABLE}, {}
    for flag, texts in (stored or {}).items():
        if (option := by_flag.get(flag)) is None:
            raise BadRequest(f"a stored default, {flag}, is not an option", hint=("no_defaults",))
        if option.keyword in taken and option.name not in values:
            try:
                value = texts if option.type.repeats else [*texts, True][0]
                defaults[option.name] = option.read(value)
            except BadRequest as error:
                raise BadRequest(f"the stored {error}", hint=("no_defaults",)) from None
    sources: dict[str, Any] = {"given": frozenset(values), "defaulted": frozenset(defaults)}
    return Options(**values, **defaults, **sources, interfaces=interfaces)
