"""`contenox agent login` and `logout`."""

from typing import Annotated

import typer

from agenthost import Connection, Harness, Policy, connect
from agenthost.toolkit import Control, LoginLinks, connect_launch, plan_launch
from agentregistry import Registry
from agentregistry.toolkit import resolve_agent
from contenoxcli.commands.arguments import AgentName
from contenoxcli.errors import CommandError
from contenoxcli.terminal.logins import accounts_in_use, describe_login
from contenoxcli.terminal.person import TerminalPerson
from contenoxcli.terminal.running import run_async
from contenoxcli.terminal.text import note, one_line, say
from libacp import schema as s


def login(
    name: AgentName,
    method: Annotated[
        str | None, typer.Option(metavar="ID", help="Which of its login methods to use.")
    ] = None,
) -> None:
    """Log in to an agent, by one of the methods that it offers.

    \b
    Examples:
      contenox agent login claude
      contenox agent login codex --method chat-gpt
    """
    agent = resolve_agent(name)

    async def work(control: Control) -> tuple[str | None, s.AuthStatusResponse | None]:
        """The method that was used, if any, and what the agent says of its login afterwards."""
        device = TerminalPerson.device()
        person = TerminalPerson(device) if device else None
        harness = Harness(Policy.deny_all(), elicit=person.elicit if person else None)
        launch = plan_launch(agent, harness.policy, enforces=False)
        links = LoginLinks(lambda line: note(launch.secrets.mask(line)))
        watching = connect_launch(
            launch,
            harness,
            tap=links.tap,
            on_start=lambda running: running.watch_stderr(links.feed),
        )
        async with watching as conn:
            before = await conn.login_status()
            if before and before.state == "not_required" and not method:
                return None, before
            if before and before.state == "authenticated":
                # That does not mean that the credentials still work, so go on.
                note(one_line(f"{name} is already {describe_login(before)}."))
            chosen = method or await _choose(conn, person)
            note(f"Logging in to {name} by {chosen}.")
            links.everything = True
            await conn.login(chosen)
            links.everything = False
            if not (conn.must_reconnect and conn.capabilities.auth.status):
                return chosen, await conn.login_status()
        async with connect_launch(launch, harness) as conn:
            return chosen, await conn.login_status()

    chosen, status = run_async(work)
    advice = f"Try it with `contenox agent check {name}`."
    if chosen is None:
        say(f"{name} needs no login. {advice}")
        return
    if status and status.state == "unauthenticated":
        problem = f"the login by {one_line(chosen)} ended, but {name} says that nobody is logged in"
        raise CommandError("login_required", f"{problem}; try again, or another method")
    _remember(name, chosen)
    accounts = one_line(", ".join(accounts_in_use(status))) if status else ""
    say(f"Logged in to {name}{f' ({accounts})' if accounts else ''}. {advice}")


def logout(name: AgentName) -> None:
    """Have an agent forget its login.

    \b
    Examples:
      contenox agent logout claude
    """
    agent = resolve_agent(name)

    async def work(control: Control) -> None:
        async with connect(agent) as conn:
            await conn.logout()

    _remember(name, None)
    run_async(work)
    say(f"Logged out of {name}.")


def _remember(name: str, method: str | None) -> None:
    with Registry.open() as registry:
        registry.agents.remember_login(name, method)


async def _choose(conn: Connection, person: TerminalPerson | None) -> str:
    methods = conn.login_methods
    if not methods:
        raise CommandError(
            "usage", f"{conn.name} offers no login method; give it credentials as its manual says"
        )
    if len(methods) == 1:
        return methods[0].id
    listing = "\n".join(one_line(f"{n}. {m.name} ({m.id})") for n, m in enumerate(methods, 1))
    if person is None:
        raise CommandError(
            "usage", f"{conn.name} has several login methods; use --method ID:\n{listing}"
        )
    choices = {key: m.id for n, m in enumerate(methods, 1) for key in (m.id, str(n))}
    async with person.attention():
        person.show(listing)
        while (answer := await person.read_line(f"Which? [1-{len(methods)}] ")) is not None:
            if answer.strip() in choices:
                return choices[answer.strip()]
    raise CommandError("usage", "no login method was chosen; choose one, or use --method ID")
