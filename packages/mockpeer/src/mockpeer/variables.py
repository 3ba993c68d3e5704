"""The ACP_MOCK_ variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields

from mockpeer.errors import BadSetting

PREFIX = "ACP_MOCK_"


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
    )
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
