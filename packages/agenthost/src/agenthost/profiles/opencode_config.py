"""Finds and reads the config of opencode and its relatives, as each of them does."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from agenthost.errors import BadRequest

MAX_CONFIG_CHARACTERS = 256 << 10

_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
_KILO_FILES = ("kilo.json", "kilo.jsonc")
_KILO_FOLDER_FILES = ("kilo.jsonc", "kilo.json", "opencode.jsonc", "opencode.json")
_KILO_FOLDERS = (".kilocode", ".kilo")

Json = dict[str, Any]


@lru_cache(maxsize=16)
def _loads(text: str) -> Any:
    """json5 is slow, so try plain JSON first. One launch looks at the same texts several times."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        import json5

        return json5.loads(text)


@dataclass(frozen=True)
class Layer:
    """One source of config.

    A table of patterns usually replaces a tool's plain action from an earlier layer. If `extends`
    is set, that action stays in force for whatever the patterns do not match.
    """

    config: Json
    extends: bool = False


@dataclass(frozen=True)
class Reader:
    """Reads config for the program `name`, which runs with `env` and works in `folder`."""

    name: str
    env: Mapping[str, str]
    folder: Path

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def user_folder(self) -> Path:
        return Path(self.env.get("XDG_CONFIG_HOME") or self.home / ".config", self.name)

    def variable(self, suffix: str) -> str:
        return f"{self.name.upper()}_{suffix}"

    def named(self, suffix: str) -> list[Path]:
        """The path that a variable names, if it is set."""
        return [Path(path)] if (path := self.env.get(self.variable(suffix))) else []

    def is_on(self, suffix: str) -> bool:
        return self.env.get(self.variable(suffix), "").lower() in ("1", "true")

    def project(self) -> list[Path]:
        """The working folder and those above it, as far as the root of its repository."""
        if self.is_on("DISABLE_PROJECT_CONFIG"):
            return []
        folders = []
        for above in (self.folder, *self.folder.parents):
            folders.append(above)
            if (above / ".git").exists():
                break
        return folders

    def inline(self, suffix: str) -> Json:
        """The JSON in a variable."""
        return self._parse(self.env.get(self.variable(suffix), ""), self.variable(suffix))

    def last_layers(self, file_names: Iterable[str]) -> Iterator[Layer]:
        """Every dialect ends with the inline config, and then an administrator's files."""
        yield Layer(self.inline("CONFIG_CONTENT"))
        managed = [Path("/etc", self.name), Path("/Library/Application Support", self.name)]
        yield from self.layers(_in(managed, file_names))

    def layers(self, paths: Iterable[Path], *, extends: bool = False) -> Iterator[Layer]:
        for path in paths:
            if text := self.text(path):
                yield Layer(self._parse(text, str(path)), extends)

    def text(self, path: Path) -> str:
        """Return a file's text, or an empty string if there is no such file."""
        try:
            if not path.is_file():
                return ""
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return self._bounded(file.read(MAX_CONFIG_CHARACTERS + 1), str(path))
        except OSError as error:
            raise self._unreadable(str(path), error.strerror) from error

    def _bounded(self, text: str, source: str) -> str:
        if len(text) > MAX_CONFIG_CHARACTERS:
            cause = f"it is past the limit of {MAX_CONFIG_CHARACTERS} characters"
            raise self._unreadable(source, cause)
        return text

    def _parse(self, text: str, source: str) -> Json:
        text = self._bounded(text, source)
        text = re.sub(r"\{env:(\w+)\}", lambda found: self.env.get(found[1], ""), text)
        try:
            config = _loads(text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise self._unreadable(source, str(error).replace("<string>:", "line ", 1)) from error
        if isinstance(config, str) and source == self.variable("PERMISSION"):
            return {"*": config}
        if not isinstance(config, dict):
            raise self._unreadable(source, "it is not a JSON object")
        if isinstance(config.get("permission"), str):
            return config | {"permission": {"*": config["permission"]}}
        return config

    def _unreadable(self, source: str, cause: str | None) -> BadRequest:
        return BadRequest(
            f"cannot tell what {self.name}'s config denies: {source}: {cause}. "
            "Correct it and try again."
        )


def _opencode_layers(reader: Reader) -> Iterator[Layer]:
    project = reader.project()
    hidden = dict.fromkeys(above / ".opencode" for above in (*project, reader.home))
    yield from reader.layers(_in([reader.user_folder], ("config.json", *_OPENCODE_FILES)))
    yield from reader.layers(reader.named("CONFIG"))
    folders = [*reversed(project), *hidden, *reader.named("CONFIG_DIR")]
    yield from reader.layers(_in(folders, _OPENCODE_FILES))
    yield from reader.last_layers(_OPENCODE_FILES)


def _opencode_2_layers(reader: Reader) -> Iterator[Layer]:
    """Version 2 also looks above the repository, and CONFIG_DIR replaces the user's folder."""
    user = reader.named("CONFIG_DIR") or [reader.user_folder]
    switch = "CONFIG_PROJECT_DISABLE"
    if reader.variable(switch) not in reader.env:
        switch = "DISABLE_PROJECT_CONFIG"
    project = [*reversed(reader.folder.parents), reader.folder]
    if reader.is_on(switch) or reader.folder in user:
        project = []
    folders = [*project, *(above / ".opencode" for above in project)]
    yield from reader.layers([*_in(user, _OPENCODE_FILES), *reader.named("CONFIG")])
    yield from reader.layers(_in([each for each in folders if each not in user], _OPENCODE_FILES))
    yield from reader.last_layers(_OPENCODE_FILES)


def _kilo_layers(reader: Reader) -> Iterator[Layer]:
    project = reader.project()
    yield Layer(_kilo_ignore_rules(reader))
    for layer in reader.layers(reader.folder / name / "mcp.json" for name in _KILO_FOLDERS):
        yield Layer({"mcp": layer.config.get("mcpServers")})
    user_files = ("config.json", *_KILO_FILES, *_OPENCODE_FILES)
    yield from reader.layers([*_in([reader.user_folder], user_files), *reader.named("CONFIG")])
    for names in (_KILO_FILES, _OPENCODE_FILES):
        yield from reader.layers(_in(reversed(project), names), extends=True)
    local = _in([*_in_main_checkout(reader, project), *project], _KILO_FOLDERS)
    named = reader.named("CONFIG_DIR")
    for folder in dict.fromkeys([*local, *_in([reader.home], _KILO_FOLDERS), *named]):
        extends = folder in local and folder not in named
        yield from reader.layers(_in([folder], _KILO_FOLDER_FILES), extends=extends)
    yield from reader.last_layers(_KILO_FOLDER_FILES)


def _kilo_ignore_rules(reader: Reader) -> Json:
    """Kilo turns the lines of `.kilocodeignore` into bans on edits, with `!` for an exception."""
    paths = _in([reader.home / ".kilocode", reader.folder], [".kilocodeignore"])
    lines = [line.strip() for path in paths for line in reader.text(path).split("\n")]
    patterns = {}
    for line in sorted(lines, key=lambda line: line.startswith("!")):
        if line and not line.startswith("#"):
            glob = re.sub(r"/$", "/*", line.removeprefix("!")).removeprefix("/")
            glob = re.sub(r"/\*\*$", "/*", glob.replace("**/", "*"))
            patterns[glob] = "allow" if line.startswith("!") else "deny"
    return {"permission": {"edit": {"*": "allow"} | patterns}} if patterns else {}


def _in_main_checkout(reader: Reader, project: list[Path]) -> list[Path]:
    """In a linked git worktree, the folders of the main checkout that correspond to `project`."""
    if not project:
        return []
    root = project[-1]
    link = reader.text(root / ".git").removeprefix("gitdir:").strip()
    if not link or not (common := reader.text(root / link / "commondir").strip()):
        return []
    main = (root / link / common).resolve().parent
    return [main / folder.relative_to(root) for folder in project]


def _in(folders: Iterable[Path], names: Iterable[str]) -> list[Path]:
    return [folder / name for folder in folders for name in names]


@dataclass(frozen=True)
class Dialect:
    """How a program is configured.

    Attributes:
        name: The name of its folders, and in capitals the prefix of its variables.
        layers: Its sources of config, in its order: a later one wins.
        chains_rules: Whether it puts the layers' rules in one list, instead of merging the layers.
    """

    name: str
    layers: Callable[[Reader], Iterator[Layer]]
    chains_rules: bool = False


DIALECTS = {
    "opencode": Dialect("opencode", _opencode_layers),
    "opencode-2": Dialect("opencode", _opencode_2_layers, chains_rules=True),
    "kilo": Dialect("kilo", _kilo_layers),
}
