"""A session's mode and options. Agents offer `modes`, `configOptions` or both."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from agenthost.errors import BadRequest
from libacp import InvalidMessage, decode, encode
from libacp import schema as s

_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


@dataclass(frozen=True)
class SetModel:
    """A `session/set_model` request. It predates options, but some agents offer nothing else."""

    model_id: str


Change: TypeAlias = "s.SetSessionModeRequest | s.SetSessionConfigOptionRequest | SetModel"


class ModesAndOptions:
    """A session's current mode, model and options, and the requests that change them.

    ACP has a dedicated method for the mode and a general one for options, and an agent may offer
    the mode by either. This class hides the difference. Its `take` methods record what the agent
    reports; `mode_change` and `option_change` check the user's choice and build a request.
    """

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self._modes: dict[str, str] = {}
        self._older_models: list[str] | None = None
        self._older_model: str | None = None
        self.mode: str | None = None
        self.options: list[s.SessionConfigOption] = []

    def take(
        self, modes: s.SessionModeState | None, options: list[s.SessionConfigOption] | None
    ) -> None:
        if modes is not None:
            self._modes = {mode.id: mode.name for mode in modes.available_modes}
            self.mode = modes.current_mode_id
        if options is not None:
            self.options = options
            if option := self._select("mode"):
                self.mode = option.current_value

    def take_result(self, result: Any) -> None:
        """Record any modes, options and models that the result of a request contains."""
        with suppress(InvalidMessage):
            stated = decode(s.LoadSessionResponse, result)
            self.take(stated.modes, stated.config_options)
        match result:
            case {"models": {"availableModels": list(models), **rest}}:
                ids = (model.get("modelId") for model in models if isinstance(model, dict))
                self._older_models = [id for id in ids if isinstance(id, str)]
                self._older_model = (
                    now if isinstance(now := rest.get("currentModelId"), str) else None
                )

    def take_change(self, change: Change, result: Any) -> None:
        """Record a change that the agent accepted. Some answer `{}`, without the new state."""
        if isinstance(change, s.SetSessionModeRequest):
            self.mode = change.mode_id
        elif isinstance(change, SetModel):
            self._older_model = change.model_id
        else:
            now = {"current_value": change.value}
            self.take(
                None,
                [
                    o.model_copy(update=now) if getattr(o, "id", None) == change.config_id else o
                    for o in self.options
                ],
            )
        self.take_result(result)

    @property
    def model(self) -> str | None:
        option = self._select("model")
        return option.current_value if option else self._older_model

    def unlisted_model(self, change: Change) -> BadRequest | None:
        """The error to raise if the agent turned down a change to a model that it does not list.

        Agents accept ids and aliases beyond their list, so a model is not checked before it is
        sent. Returns None for any other change.
        """
        option = self._select("model")
        if isinstance(change, SetModel):
            value, listed = change.model_id, self._older_models or []
        elif (
            option
            and isinstance(change, s.SetSelectOptionRequest)
            and change.config_id == option.id
        ):
            value, listed = change.value, values_of(option)
        else:
            return None
        return (
            None if value in listed else _wrong(f"no value {value!r} for model", "values", listed)
        )

    @property
    def modes(self) -> list[str]:
        option = self._select("mode")
        return list(dict.fromkeys([*(values_of(option) if option else ()), *self._modes]))

    def is_mode_option(self, option_id: str) -> bool:
        """Whether setting this option switches the mode."""
        option = self._select("mode")
        return option_id in ("mode", option.id if option else None)

    def request_for(self, change: Change) -> tuple[str, dict[str, Any]]:
        if isinstance(change, SetModel):
            return "session/set_model", {"sessionId": self.session_id, "modelId": change.model_id}
        is_mode = isinstance(change, s.SetSessionModeRequest)
        return "session/set_mode" if is_mode else "session/set_config_option", encode(change)

    def mode_set_by(self, change: Change) -> str | None:
        """The mode that a change switches to, or None if it changes something else."""
        if isinstance(change, s.SetSessionModeRequest):
            return change.mode_id
        if isinstance(change, SetModel) or not self.is_mode_option(change.config_id):
            return None
        return str(change.value)

    def mode_change(self, mode: str) -> Change:
        """The request that sets a mode. ACP spec, "Session Config Options": prefer an option."""
        option = self._select("mode")
        if mode not in self.modes:
            # Accept a mode's name too, since some agents use URLs as ids.
            names = self._modes | {choice.value: choice.name for choice in _choices(option)}
            mode = next((id for id, name in names.items() if name.lower() == mode.lower()), mode)
        if option and mode in values_of(option):
            return self.option_change(option.id, mode)
        if mode not in self._modes:
            raise _wrong(f"no mode {mode!r}", "modes", self.modes)
        return s.SetSessionModeRequest(session_id=self.session_id, mode_id=mode)

    def option_change(self, name: str, value: str | bool) -> Change:
        """The request that sets an option, named by its id or, like `model`, by its category."""
        known = [o for o in self.options if not isinstance(o, s.UnknownSessionConfigOption)]
        named = [o for o in known if o.id == name] or [o for o in known if o.category == name]
        if name == "mode" and (
            not named or (named[0] is self._select("mode") and value not in values_of(named[0]))
        ):
            return self.mode_change(str(value))
        if not named and name == "model" and self._older_models is not None:
            return SetModel(str(value))
        if not named:
            raise _wrong(f"no option {name!r}", "options", [option.id for option in known])
        option, session_id = named[0], self.session_id
        if isinstance(option, s.SessionConfigBoolean):
            if (flag := _BOOLEANS.get(str(value).lower())) is not None:
                return s.SetBooleanOptionRequest(
                    session_id=session_id, config_id=option.id, value=flag
                )
        elif isinstance(value, str) and (
            value in values_of(option) or option is self._select("model")
        ):
            return s.SetSelectOptionRequest(session_id=session_id, config_id=option.id, value=value)
        raise _wrong(f"no value {value!r} for {name}", "values", values_of(option))

    def _select(self, name: str) -> s.SessionConfigSelect | None:
        selects = [option for option in self.options if isinstance(option, s.SessionConfigSelect)]
        by_id = [option for option in selects if option.id == name]
        return next(iter(by_id or [o for o in selects if o.category == name]), None)


def values_of(option: s.SessionConfigSelect | s.SessionConfigBoolean) -> list[str]:
    if isinstance(option, s.SessionConfigBoolean):
        return ["true", "false"]
    return [choice.value for choice in _choices(option)]


def _choices(option: s.SessionConfigSelect | None) -> list[s.SessionConfigSelectOption]:
    return [
        choice
        for entry in (option.options if option else ())
        for choice in (entry.options if isinstance(entry, s.SessionConfigSelectGroup) else [entry])
    ]


def _wrong(problem: str, plural: str, right: list[str]) -> BadRequest:
    hint = f"its {plural} are: {', '.join(right)}" if right else f"it offers no {plural}"
    return BadRequest(f"the agent has {problem}; {hint}")
