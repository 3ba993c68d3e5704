"""What the user is told, and asked, about a repository's `contenox.toml`."""

from agenthost.toolkit import NotApproved, Options
from contenoxcli.terminal.declarations import as_typed
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.text import note, one_line


async def ask_approval(refusal: NotApproved) -> bool:
    """Show the file and ask. The reason comes last, so that no long value scrolls it away."""
    if (device := TerminalPerson.device()) is None:
        return False
    lines = ["contenox.toml says:", *(f"  {line}" for line in refusal.settings), f"{refusal}."]
    return await TerminalPerson(device).confirm("\n".join(lines), "Approve it, until it changes?")


def show_project(options: Options) -> None:
    """Show the keys that took effect, as the options that they stand for."""
    flags = {f"--{key}": _texts(value) for key, value in options.from_project.items()}
    if flags:
        is_closed = "--setup" in flags and not options.project_is_approved
        closed = " (not approved, so its set-up has no network)" * is_closed
        note(f"contenox.toml{closed}: {one_line(as_typed(flags), 1000)}")


def _texts(value: object) -> list[str]:
    if isinstance(value, bool):
        return [] if value else ["false"]
    return list(map(str, value if isinstance(value, list) else [value]))
