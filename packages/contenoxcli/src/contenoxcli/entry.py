"""The start of the `contenox` program.

It first offers the command to a keeper (see `keeper/`), and imports the rest only if none takes it.
`commands/roles.py` explains the roles.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from contenoxcli.keeper.client import DIED, can_hand_over, hand_over


def start() -> None:
    """Run this process's command, here or in a keeper. `main` never returns: it exits."""
    if (code := hand_over(sys.argv[1:])) not in (None, DIED):
        sys.exit(code)

    with _importing():
        from contenoxcli.main import main

        _load_no_pydantic_plugins()

    if not can_hand_over(sys.argv[1:]):
        main()

    with _importing():
        from contenoxcli.commands.roles import ROLE, KeeperDied, Role, Starter, WantsKeeper

    if code is None:
        ROLE.set(Starter())
        try:
            main()
        except WantsKeeper as wanted:
            agent, session = wanted.agent, wanted.session

        # The command has --keep, and no keeper took it. Start one, and offer the command again.
        from contenoxcli.keeper.keeper import start_keeper

        code = hand_over(sys.argv[1:]) if start_keeper(agent, session) else None
    if code not in (None, DIED):
        sys.exit(code)
    # Either no keeper could be had, and the job runs here, or the one that took it has died.
    ROLE.set(Role() if code is None else KeeperDied())
    main()


@contextmanager
def _importing() -> Iterator[None]:
    """Imports create many objects and no garbage, so spare the collector from going over them."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _load_no_pydantic_plugins() -> None:
    """pydantic looks for plugins in every installed package, before it builds its first validator.

    Its own switch is a variable, which every agent and check would inherit. So fill its cache.
    """
    from pydantic.plugin import _loader

    _loader._plugins = {}
