"""An agent's own state folders, which it may reach through our file calls."""

from pathlib import Path

from agenthost.local.folders import Folders

# An agent loads instructions from these folders, so a file in one is never just a plan.
_INSTRUCTIONS = {"agents", "commands", "extensions", "hooks", "plugins", "rules", "skills"}


def is_own_plan(state: Folders | None, path: Path) -> bool:
    """Whether a path is a Markdown plan in the agent's own `state` folders.

    An agent may write its plans there, but not its settings, with which it could turn off its
    permission requests.
    """
    if state is None or not state.contains(path):
        return False
    real = state.confine(path)
    root = next(root for root in state.roots if real.is_relative_to(root))
    above = set(real.relative_to(root).parts[:-1])
    return real.suffix == ".md" and bool(above & {"plan", "plans"}) and not above & _INSTRUCTIONS
