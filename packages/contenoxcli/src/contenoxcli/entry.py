"""The start of the `contenox` program.

It first offers the command to a keeper (see `keeper/`), and imports the rest only if none takes it.
`commands/roles.py` explains the roles.
"""

import sys

from contenoxcli.keeper.client import DIED, can_hand_over, hand_over


def start() -> None:
    if (code := hand_over(sys.argv[1:])) not in (None, DIED):
        sys.exit(code)

    from contenoxcli.main import main

    if not can_hand_over(sys.argv[1:]):
        main()

    from contenoxcli.commands.roles import ROLE, Bereaved, Role, Starter, WantsKeeper

    if code is None:
        ROLE.set(Starter())
        try:
            main()
        except WantsKeeper as wanted:
            agent, session = wanted.agent, wanted.session

        from contenoxcli.keeper.keeper import start_keeper

        code = hand_over(sys.argv[1:]) if start_keeper(agent, session) else None
    if code not in (None, DIED):
        sys.exit(code)
    ROLE.set(Role() if code is None else Bereaved())
    main()
