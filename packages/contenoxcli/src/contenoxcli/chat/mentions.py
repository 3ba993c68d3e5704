"""Files that a message names with `@`: completing their names, and linking to them."""

import heapq
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from agenthost.toolkit import AgentFiles
from libacp import schema as s

MAX_OFFERS = 50
_LISTING_SECONDS = 5.0
# An `@` inside a word, as in an email address, is no mention. A name with spaces is in quotes.
_START = r"(?<![^\s(\[])@"
_MENTION = re.compile(_START + r'(?:"([^"\n]+)"|(\S+))')
_UNFINISHED = re.compile(_START + r'("[^"\n]*|[^\s"]*)\Z')


def links_in(message: str, find: Callable[[str], Path | None]) -> list[s.ResourceLink]:
    """Return a link to each file or folder that is mentioned. Any other `@word` is only text.

    Every agent must accept a link (ACP spec, "Content"). It then reads the file with its own tools,
    so the policy and the sandbox apply as they do to any other read.
    """
    places = (
        find(quoted) if quoted else find(bare) or find(bare.rstrip(".,;:!?)]") or bare)
        for quoted, bare in _MENTION.findall(message)
    )
    return [s.ResourceLink(name=p.name, uri=p.as_uri()) for p in dict.fromkeys(places) if p]


def unfinished_mention(text: str) -> str | None:
    """What follows the `@`, if the text ends in the middle of a mention."""
    found = _UNFINISHED.search(text)
    return found[1] if found else None


def as_mention(name: str) -> str:
    return f'"{name}"' if " " in name else name


def best_matches(names: Iterable[str], typed: str) -> Iterator[str]:
    """The names that contain `typed`: first those whose path or last part starts with it."""
    typed = typed.lower()

    def rank(name: str) -> tuple[bool, int, str]:
        lower = name.lower()
        starts = lower.startswith(typed) or lower.rpartition("/")[2].startswith(typed)
        return not starts, name.count("/"), name

    # Only the first few are ever taken, so a heap saves sorting the rest.
    heap = [rank(name) for name in names if typed in name.lower()]
    heapq.heapify(heap)
    while heap:
        yield heapq.heappop(heap)[-1]


class FileNames:
    """Completes file names for a mention, from a listing that is cached for a few seconds."""

    def __init__(self, files: AgentFiles) -> None:
        self._files = files
        self._names: list[str] = []
        self._listed_at = -math.inf

    def forget(self) -> None:
        self._listed_at = -math.inf

    def offers(self, typed: str) -> list[str]:
        """Return the best completions of `typed`. This blocks, so call it in a thread."""
        if time.monotonic() - self._listed_at > _LISTING_SECONDS:
            self._names, self._listed_at = self._files.names(), time.monotonic()
        matches = best_matches(self._names, typed.removeprefix('"'))
        usable = (n for n in matches if n.isprintable() and '"' not in n and self._files.find(n))
        return list(map(as_mention, islice(usable, MAX_OFFERS)))
