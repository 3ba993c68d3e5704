"""The steps of the language. Each is an object with one verb, and that verb's options."""

import signal as signals
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator


def _repeats(value: Any) -> Any:
    if value not in ("forever", "until_cancel") and not (type(value) is int and value >= 0):
        raise ValueError('must be a count, "forever" or "until_cancel"')
    return value


def _signal_name(name: str) -> str:
    if name not in signals.Signals.__members__:
        raise ValueError("must name a signal, such as SIGTERM")
    return name


def _hex_digits(text: str) -> str:
    try:
        bytes.fromhex(text)
    except ValueError:
        raise ValueError('must be pairs of hex digits, such as "ef bb bf"') from None
    return text


Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
SignalName = Annotated[str, AfterValidator(_signal_name)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", defer_build=True)


class Step(Strict):
    repeat: Annotated[Any, AfterValidator(_repeats)] = 1
    comment: str = ""
    # The file and the path in it. The loader sets it, and a script cannot.
    place: str = ""


class WritingStep(Step):
    """A step that only writes, and so never waits for the client."""


class Say(WritingStep):
    say: str


class Think(WritingStep):
    think: str


class Update(WritingStep):
    update: dict[str, Any]


class Notify(WritingStep):
    notify: str
    params: Any = None


class Raw(WritingStep):
    raw: str


class Hex(WritingStep):
    hex: Annotated[str, AfterValidator(_hex_digits)]


class Answer(Step):
    """A step that answers the client's request."""


class Reply(Answer):
    reply: dict[str, Any]


class Stop(Answer):
    stop: str


class Result(Answer):
    result: Any


class ErrorObject(Strict):
    code: int
    message: str
    data: Any = None


class Error(Answer):
    error: ErrorObject


class Request(Step):
    request: str
    params: Any = None
    id: Any = None
    expect: Any = None
    expect_error: dict[str, Any] | None = None
    within: Seconds | None = None
    save: Name | None = None
    wait: bool = True

    @model_validator(mode="after")
    def _one_expectation(self) -> Self:
        if "expect" in self.model_fields_set and self.expect_error is not None:
            raise ValueError("give expect or expect_error, not both")
        return self


class Await(Step):
    name: Name = Field(alias="await")


class Check(Step):
    check: Any
    expect: Any


class DefaultTurn(Step):
    default_turn: Literal[True]


class Group(Step):
    steps: list[Any]


class Together(Step):
    together: list[Any]


class Style(Strict):
    prefix: str = ""
    line_end: str = "\n"
    bytewise: bool = False


class Framing(Step):
    framing: Style


class Sleep(Step):
    sleep: Seconds


class WaitFor(Step):
    wait_for: Literal["cancel", "eof"]
    at_most: Seconds | None = None


class Hang(Step):
    hang: Literal[True]


class Stderr(Step):
    stderr: str


class Spawn(Step):
    spawn: Annotated[list[str], Field(min_length=1)]
    new_session: bool = False
    orphan: bool = False
    hold_pipes: bool = False
    wait: bool = False
    save: Name | None = None

    @model_validator(mode="after")
    def _orphans_are_not_awaited(self) -> Self:
        if self.orphan and self.wait:
            raise ValueError("an orphan cannot be waited for; drop orphan or wait")
        return self


class Exit(Step):
    exit: Annotated[int, Field(ge=0, le=255)]


class Signal(Step):
    signal: SignalName


class Ignore(Step):
    ignore: SignalName

    @model_validator(mode="after")
    def _can_be_ignored(self) -> Self:
        if self.ignore in ("SIGKILL", "SIGSTOP"):
            raise ValueError(f"no process can ignore {self.ignore}")
        return self


class Close(Step):
    close: Literal["stdin", "stdout"]


class Reading(Step):
    reading: bool


BY_VERB: dict[str, type[Step]] = {
    "say": Say,
    "think": Think,
    "update": Update,
    "notify": Notify,
    "raw": Raw,
    "hex": Hex,
    "reply": Reply,
    "stop": Stop,
    "result": Result,
    "error": Error,
    "request": Request,
    "await": Await,
    "check": Check,
    "default_turn": DefaultTurn,
    "steps": Group,
    "together": Together,
    "framing": Framing,
    "sleep": Sleep,
    "wait_for": WaitFor,
    "hang": Hang,
    "stderr": Stderr,
    "spawn": Spawn,
    "exit": Exit,
    "signal": Signal,
    "ignore": Ignore,
    "close": Close,
    "reading": Reading,
}
