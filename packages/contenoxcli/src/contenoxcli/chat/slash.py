"""Slash commands: the agent's, and a few of our own. If both have a name, the agent's wins."""

from agenthost import BadRequest, Session
from agenthost.toolkit import values_of
from contenoxcli.terminal.text import inert, one_line
from libacp import schema as s

OURS = {
    "help": "Show the commands and keys",
    "mode": "[ID] Show the agent's modes, or switch",
    "set": "[OPTION=VALUE] Show the agent's options, or set one",
    "new": "Start a new session with the same agent",
    "diff": "Show what has changed on disk",
    "verify": "Run the checks on what has changed",
    "exit": "End the chat",
}
# claude obeys these commands although it does not list them, and then continues under a new session
# id that it does not report. A named session would later resume from before the command. So we
# treat them as our own `/new`, whose new id we know.
_ALIASES = {"clear": "new", "reset": "new"}
_KEYS = """\
Enter sends. Alt-Enter, or \\ before Enter, starts a new line. Tab completes.
@ mentions a file. Up and Ctrl-R bring back earlier messages.
Esc or Ctrl-C cancels a turn. Ctrl-D ends."""


def our_command(session: Session | None, message: str) -> tuple[str, str] | None:
    """Return the name and argument if the message is a command of ours. `//NAME` always is."""
    word, _, argument = message.strip().partition(" ")
    name = word.lstrip("/")
    if name in OURS | _ALIASES and word in (f"//{name}", spelling(session, name)):
        return _ALIASES.get(name, name), argument.strip()
    return None


def commands(session: Session | None) -> dict[str, str]:
    """Each command as it is typed, and what it does."""
    return _theirs(session) | {spelling(session, name): about for name, about in OURS.items()}


def arguments(session: Session, name: str) -> dict[str, str]:
    """Each argument that one of our commands takes, and whether it is the current one."""
    if name == "mode":
        return {mode: "current" * (mode == session.mode) for mode in session.modes}
    return {
        f"{option}={value}": "current" * (value == current)
        for option, (current, values) in (_options(session) if name == "set" else {}).items()
        for value in values
    }


async def carry_out(session: Session, name: str, argument: str) -> str:
    """Run `help`, `mode` or `set`, and return the text to show."""
    if name == "help":
        return f"{_columns(commands(session))}\n\n{_KEYS}"
    if name == "mode":
        if argument:
            await session.set_mode(argument)
            return f"The mode is now {argument}."
        return _columns(arguments(session, name)) or "The agent offers no modes."
    if argument:
        option, _, value = map(str.strip, argument.partition("=" if "=" in argument else " "))
        if not value:
            raise BadRequest("write it as OPTION=VALUE; /set alone lists the options")
        await session.set_option(option, value)
        return f"{option} is now {value}."
    listed = {f"{o}={now}": ", ".join(values) for o, (now, values) in _options(session).items()}
    return _columns(listed) or "The agent offers no options."


def spelling(session: Session | None, name: str) -> str:
    """Return how to type one of our commands: with two slashes if the agent has the same name."""
    return f"//{name}" if f"/{name}" in _theirs(session) else f"/{name}"


def _theirs(session: Session | None) -> dict[str, str]:
    found = {}
    for command in session.commands if session else ():
        hint = getattr(command.input, "hint", None)
        about = f"[{hint}] {command.description}" if hint else command.description
        found[f"/{command.name.removeprefix('/')}"] = about
    return found


def _options(session: Session) -> dict[str, tuple[str, list[str]]]:
    """Each option's current value, and all of its values."""
    found = {}
    for option in session.options:
        if isinstance(option, s.SessionConfigBoolean):
            found[option.id] = (str(option.current_value).lower(), values_of(option))
        elif isinstance(option, s.SessionConfigSelect):
            found[option.id] = (option.current_value, values_of(option))
    return found


def _columns(rows: dict[str, str]) -> str:
    shown = [(inert(one_line(key)), one_line(about, 1000)) for key, about in rows.items()]
    width = min(max((len(key) for key, _ in shown), default=0), 24)
    return "\n".join(f"{key:{width}}  {about}".rstrip() for key, about in shown)
