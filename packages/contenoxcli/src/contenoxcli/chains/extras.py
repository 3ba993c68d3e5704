"""Imports the modules that need the optional model libraries."""

from importlib import import_module

import anyio.to_thread

from contenoxcli.chains.errors import TaskFailed


async def import_extra(module: str) -> None:
    """Import in a thread, since it takes seconds and the event loop must still handle a cancel."""
    try:
        await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=True)
    except ImportError as error:
        raise TaskFailed(
            f"the model libraries are not installed ({error}); install contenox-cli[models]: "
            'in a clone of Contenox, `uv tool install "./packages/contenoxcli[models]"`'
        ) from error
