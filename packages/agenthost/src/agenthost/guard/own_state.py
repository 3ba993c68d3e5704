"""An agent's own state folders, which it may reach through our file calls."""

from pathlib import Path

from agenthost.local.folders import Folders

# Whatever lies in these instructs the agent later, even below a folder called `plans`.
_INSTRUCTIONS = {"agents", "commands", "extensions", "hooks", "plugins", "rules", "skills"}


def is_own_plan(state: Folders | None, path: Path) -> bool:
    """An agent may write its plans there, but never its settings, which could loosen it."""
    if state is None or not state.contains(path):
        return False
    real = state.confine(path)
    root = next(root for root in state.roots if real.is_relative_to(root))
    above = set(real.relative_to(root).parts[:-1])
    return real.suffix == ".md" and bool(above & {"plan", "plans"}) and not above & _INSTRUCTIONS
