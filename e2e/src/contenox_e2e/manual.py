"""Reading the manual's examples, for the tests that run them."""

import re

from .peers import ROOT

HELLO = "Hello from mockpeer."


def blocks(page: str, language: str) -> list[str]:
    """The page's fenced blocks in one language. `page` is a path from the repository's root."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
