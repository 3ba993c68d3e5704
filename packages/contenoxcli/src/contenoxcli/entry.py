"""The start of the `contenox` program.

It first offers the command to a keeper (see `keeper/`), and imports the rest only if none takes it.
`commands/roles.py` explains the roles.
"""

import sys

from contenoxcli.keeper.client import DIED, can_hand_over, hand_over


def start() -> None:
    """Run this process's command, here or in a keeper."""
    if (code := hand_over(sys.argv[1:])) not in (None, DIED):
        sys.exit(code)

    from contenoxcli.start_up import tuned_process

    with tuned_process():
        _import_and_run(code)


def _import_and_run(code: int | None) -> None:
    """`code` is `DIED` if a keeper took the command, or else None. `main` never returns."""
    from contenoxcli.main import main

    if not can_hand_over(sys.argv[1:]):
        main()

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
