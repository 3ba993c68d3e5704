"""Globs as in `.gitignore`, matched in time that is linear in the path.

The usual translation of `*-*-*.log` into a regular expression tries every way to share a name
among the stars, which takes minutes on a long name that the agent chose. But text between two
stars may as well match at its first occurrence, since that leaves the most for what follows. An
atomic group, `(?>…)`, holds it there. The same goes for the folders between two `**`.
"""

import os
import re

_PIECE = re.compile(r"(?s)\\.|\[(?P<negated>[!^])?+(?P<members>.[^\]]*+)\]|.")


class Glob:
    """Matches a relative path, or a folder above it. Raises `ValueError` if it is malformed."""

    def __init__(self, text: str) -> None:
        text = text if re.search(r"\\\s\Z", text) else text.rstrip()
        if text in ("", "**", "**/*"):
            text = ""
        elif text.endswith("/**"):
            text = text.removesuffix("**")
        elif f"/{text}".endswith("/**/"):
            text += "*/"
        self._only_folders = text.endswith("/")
        runs = [""]
        for name in filter(None, text.split("/")):
            if name == "**":
                runs.append("")
            else:
                runs[-1] += _name_regex(name)
        regex = runs[0] + "".join(f"(?>(?:[^/]*+/)*?{run})" for run in runs[1:])
        try:
            self._exact, self._caseless = re.compile(regex), re.compile(regex, re.IGNORECASE)
        except re.error as error:
            raise ValueError(str(error)) from error

    def matches(self, below: str, path: str, *, ignore_case: bool = False) -> bool:
        """Whether the glob matches `below`, the part of `path` under the pattern's base folder.

        Each name in `below` ends with a slash. `path` is needed only to test for a folder.
        """
        found = (self._caseless if ignore_case else self._exact).match(below)
        if found and self._only_folders and found.end() == len(below):
            return os.path.isdir(path)  # noqa: PTH112
        return found is not None


def _name_regex(name: str) -> str:
    between_stars = [""]
    for piece in _PIECE.finditer(name):
        if piece[0] == "*":
            between_stars.append("")
        elif piece[0] in ("[", "\\"):
            raise ValueError(f"a lone {piece[0]}")
        elif piece["members"]:
            members = re.sub(r"[\\\[&~|]", r"\\\g<0>", piece["members"])
            between_stars[-1] += f"(?!/)[{'^' if piece['negated'] else ''}{members}]"
        else:
            between_stars[-1] += "[^/]" if piece[0] == "?" else re.escape(piece[0][-1])
    between_stars[-1] += "/"
    first, *rest = between_stars
    return first + "".join(f"(?>[^/]*?{text})" for text in rest)
