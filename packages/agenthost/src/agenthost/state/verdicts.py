"""A job's verdict, and the evidence for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args

Word = Literal["verified", "passed", "unchanged", "tests_changed", "weakened", "failed"]
BEST_FIRST: tuple[Word, ...] = get_args(Word)


@dataclass(frozen=True)
class TestChanges:
    """What a patch did to the tests, as lists of their ids.

    `fixed` failed before, and pass now as they were written. `broken` fail now, and did not before.
    `added` are new. `changed` passed before, and are gone, or fail as they were written. `weakened`
    no longer fail the check, although they do not pass as they were written. `flaky` both passed
    and failed on the same files, and so are no evidence.
    """

    __test__ = False  # Keeps pytest from collecting this class in a user's module.

    fixed: Sequence[str] = ()
    broken: Sequence[str] = ()
    added: Sequence[str] = ()
    changed: Sequence[str] = ()
    weakened: Sequence[str] = ()
    flaky: Sequence[str] = ()

    @classmethod
    def joined(cls, several: Iterable[Self]) -> Self:
        lists: dict[str, dict[str, None]] = {each.name: {} for each in fields(cls)}
        for one in several:
            for name, ids in vars(one).items():
                lists[name] |= dict.fromkeys(ids)
        return cls(**{name: list(ids) for name, ids in lists.items()})

    def as_json(self) -> dict[str, list[str]]:
        return {name: list(ids) for name, ids in vars(self).items()}


@dataclass(frozen=True)
class CheckResult:
    """One `verify` line on the patched files, beside what it showed before the patch.

    `output` is the end of what it printed, and `before` its exit code on the start state, if it ran
    there. `evidence` is `tests` if a runner reported its tests one by one, and else `exit_code`.
    With that evidence, `tests` has what changed, and `counts` and `counts_before` say how many
    tests `passed`, `failed`, were `skipped` or `xfailed`, and how many files had `errors`.
    """

    command: str
    exit_code: int
    output: str
    before: int | None = None
    evidence: Literal["tests", "exit_code"] = "exit_code"
    ok: bool = True
    """Whether it counts as passed. The exit code alone does not say."""
    tests: TestChanges | None = None
    counts: Mapping[str, int] = field(default_factory=dict)
    counts_before: Mapping[str, int] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"tests": self.tests and self.tests.as_json()}


@dataclass(frozen=True)
class Evidence:
    """A verdict, the checks that it rests on, and sentences that say why it is not a better one."""

    verdict: Word | None = None
    checks: Sequence[CheckResult] = ()
    reasons: Sequence[str] = ()
