"""The ACP_MOCK_ variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields

from mockpeer.errors import BadSetting

PREFIX = "ACP_MOCK_"

HELP = """\
Usage: [VARIABLE=VALUE...] mockpeer

An ACP agent on stdin and stdout, for testing clients. Have your client start it.
It takes its settings from variables, and ignores arguments other than --help and --version.

  ACP_MOCK_SCRIPT=FILE         Play a script, or a shipped one by name.
  ACP_MOCK_REPLAY=FILE         Replay a recording.
  ACP_MOCK_CONFORM=FILE        Grade the client, and write the report to FILE.
  ACP_MOCK_STRICT=1            In a grading, fail on warnings too.
  ACP_MOCK_EXIT_CODE=N         Exit at once with N.
  ACP_MOCK_MALFORMED_OUTPUT=1  First write a line that is not JSON.
  ACP_MOCK_DIE_AFTER_INIT=1    Exit after answering initialize.
  ACP_MOCK_ELICIT=1            Also ask for a form in the default turn.

With none of them, it answers each prompt with a short turn that keeps every rule."""


@dataclass(frozen=True)
class Settings:
    """Each field is one variable."""

    exit_code: int | None
    malformed_output: bool
    die_after_init: bool
    elicit: bool
    script: str
    replay: str
    conform: str
    strict: bool


def read_settings(environ: Mapping[str, str]) -> Settings:
    known = [PREFIX + field.name.upper() for field in fields(Settings)]
    for name in environ:
        if name.startswith(PREFIX) and name not in known:
            raise BadSetting(f"{name} is not a setting; use one of {', '.join(known)}")
    settings = Settings(
        exit_code=_exit_code(environ.get("ACP_MOCK_EXIT_CODE", "")),
        malformed_output=_switch(environ, "ACP_MOCK_MALFORMED_OUTPUT"),
        die_after_init=_switch(environ, "ACP_MOCK_DIE_AFTER_INIT"),
        elicit=_switch(environ, "ACP_MOCK_ELICIT"),
        script=environ.get("ACP_MOCK_SCRIPT", ""),
        replay=environ.get("ACP_MOCK_REPLAY", ""),
        conform=environ.get("ACP_MOCK_CONFORM", ""),
        strict=_switch(environ, "ACP_MOCK_STRICT"),
    )
    if settings.strict and not settings.conform:
        raise BadSetting("ACP_MOCK_STRICT is for a grading; also set ACP_MOCK_CONFORM, or unset it")
    for mode in ("replay", "conform"):
        for other in ("script", "replay", "die_after_init", "elicit"):
            if mode != other and getattr(settings, mode) and getattr(settings, other):
                pair = f"{PREFIX}{mode.upper()} and {PREFIX}{other.upper()}"
                raise BadSetting(f"{pair} do not work together; unset one")
    return settings


def _switch(environ: Mapping[str, str], name: str) -> bool:
    value = environ.get(name, "")
    if value not in ("", "0", "1"):
        raise BadSetting(f"{name} must be 0, 1 or empty, not {value!r}")
    return value == "1"


def _exit_code(value: str) -> int | None:
    if not value:
        return None
    if not re.fullmatch("[0-9]{1,3}", value) or int(value) > 255:
        raise BadSetting(f"ACP_MOCK_EXIT_CODE must be a number from 0 to 255, not {value!r}")
    return int(value)
