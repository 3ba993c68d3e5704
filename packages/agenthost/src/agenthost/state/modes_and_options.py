"""A session's mode and options. Agents offer `modes`, `configOptions` or both."""

from agenthost.errors import BadRequest
from libacp import schema as s

_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}

Change = s.SetSessionModeRequest | s.SetSessionConfigOptionRequest


class ModesAndOptions:
    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self._modes: list[str] = []
        self.mode: str | None = None
        self.options: list[s.SessionConfigOption] = []

    def take(
        self, modes: s.SessionModeState | None, options: list[s.SessionConfigOption] | None
    ) -> None:
        if modes is not None:
            self._modes = [mode.id for mode in modes.available_modes]
            self.mode = modes.current_mode_id
        if options is not None:
            self.options = options
            if option := self._mode_option():
                self.mode = option.current_value

    @property
    def modes(self) -> list[str]:
        option = self._mode_option()
        return list(dict.fromkeys([*(values_of(option) if option else ()), *self._modes]))

    def is_mode_option(self, option_id: str) -> bool:
        """Whether setting this option switches the mode."""
        option = self._mode_option()
        return option_id in ("mode", option.id if option else None)

    def mode_set_by(self, change: Change) -> str | None:
        if isinstance(change, s.SetSessionModeRequest):
            return change.mode_id
        return str(change.value) if self.is_mode_option(change.config_id) else None

    def mode_change(self, mode: str) -> Change:
        """The request that sets a mode. ACP spec, "Session Config Options": prefer an option."""
        option = self._mode_option()
        if option and mode in values_of(option):
            return self.option_change(option.id, mode)
        if mode not in self._modes:
            raise _wrong(f"no mode {mode!r}", "modes", self.modes)
        return s.SetSessionModeRequest(session_id=self.session_id, mode_id=mode)

    def option_change(self, name: str, value: str | bool) -> Change:
        """The request that sets an option, named by its id or, like `model`, by its category."""
        known = [o for o in self.options if not isinstance(o, s.UnknownSessionConfigOption)]
        named = [o for o in known if o.id == name] or [o for o in known if o.category == name]
        if not named and name == "mode":
            return self.mode_change(str(value))
        if not named:
            raise _wrong(f"no option {name!r}", "options", [option.id for option in known])
        option, session_id = named[0], self.session_id
        if isinstance(option, s.SessionConfigBoolean):
            if (flag := _BOOLEANS.get(str(value).lower())) is not None:
                return s.SetBooleanOptionRequest(
                    session_id=session_id, config_id=option.id, value=flag
                )
        elif isinstance(value, str) and value in values_of(option):
            return s.SetSelectOptionRequest(session_id=session_id, config_id=option.id, value=value)
        raise _wrong(f"no value {value!r} for {name}", "values", values_of(option))

    def _mode_option(self) -> s.SessionConfigSelect | None:
        selects = [option for option in self.options if isinstance(option, s.SessionConfigSelect)]
        by_id = [option for option in selects if option.id == "mode"]
        return next(iter(by_id or [o for o in selects if o.category == "mode"]), None)


def values_of(option: s.SessionConfigSelect | s.SessionConfigBoolean) -> list[str]:
    if isinstance(option, s.SessionConfigBoolean):
        return ["true", "false"]
    return [
        choice.value
        for entry in option.options
        for choice in (entry.options if isinstance(entry, s.SessionConfigSelectGroup) else [entry])
    ]


def _wrong(problem: str, plural: str, right: list[str]) -> BadRequest:
    hint = f"its {plural} are: {', '.join(right)}" if right else f"it offers no {plural}"
    return BadRequest(f"the agent has {problem}; {hint}")
