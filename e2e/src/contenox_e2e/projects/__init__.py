"""Real projects from package registries, each with a bug to fix and a test suite that shows it.

`table` describes them, `download` fetches them once, and `checkout` sets one up for a test.
"""

from .checkout import DEADLINE_SECONDS, Checkout, set_up
from .table import PROJECTS, Bug, Project

__all__ = ["DEADLINE_SECONDS", "PROJECTS", "Bug", "Checkout", "Project", "set_up"]
