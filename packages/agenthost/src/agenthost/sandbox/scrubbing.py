"""Takes tokens and passwords out of tools' settings, so that a sandbox can have the rest. No I/O.

The files are INI, TOML, YAML or XML. They are not parsed: whatever looks like a secret is removed,
since a lost setting does less harm than a leaked token.
"""

import re
from collections.abc import Mapping

# `gpgsign` and `proxy` are no secrets. But a sandbox has no key to sign with, and its own proxy.
_NAME = (
    r"(?:auth(?!or[_ =:])|token|secret|pass|pwd|credential|cookie|header|key(?!r)"
    r"|gpgsign|(?<!go)(?<!gono)proxy)"
)
_SECRET_NAME = re.compile(_NAME, re.I)
_SECRET_SETTING = re.compile(
    rf"""(?i){_NAME}[\w.-]{{0,60}}["']?[ \t]{{0,20}}(?:[=:]|["'] ["']|[ \t]")"""
)
_COMMENT = re.compile(r"[ \t]*[#;]")
_XML_COMMENT = re.compile(r"(?s)<!--.*?(?:-->|\Z)")
_XML_SECRET = re.compile(
    rf"(?is)<(servers|proxies|[\w.-]{{0,60}}{_NAME}[\w.-]{{0,60}})>.*?(?:</\1>|\Z)"
)
_USER_IN_URL = re.compile(r"(?<=://)[^/\s\"']{1,2000}@")
_HOST_AND_PATH = re.compile(r"://[\w.-]*(?::\d+)?[\w./~-]*")
_OPENS_LONG_STRING = ('"""', "'''")


def scrubbed(text: str) -> str:
    """Return a settings file without comments, secret settings, and the logins in its URLs."""
    text = _USER_IN_URL.sub("", text)
    if text.lstrip("\ufeff \t\r\n").startswith("<"):
        return _XML_SECRET.sub("", _XML_COMMENT.sub("", text))
    kept, lines, dropped_depth = [], iter(text.splitlines(keepends=True)), None
    for line in lines:
        depth = len(line) - len(line.lstrip())
        if dropped_depth is not None and depth > dropped_depth:
            continue  # The value of a removed setting goes on in the lines that are indented more.
        dropped_depth = None
        if _COMMENT.match(line.lstrip("\ufeff")):
            continue
        if not _sets_a_secret(line):
            kept.append(line)
            continue
        dropped_depth = depth
        for quotes in (each for each in _OPENS_LONG_STRING if line.count(each) == 1):
            next((later for later in lines if quotes in later), None)
    return "".join(kept)


def scrubbed_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are no secrets and hold none, without the logins in their URLs."""
    values = {name: _USER_IN_URL.sub("", value) for name, value in env.items()}
    return {
        name: value
        for name, value in values.items()
        # A list of paths has colons, and so may look like a setting.
        if not _SECRET_NAME.search(name) and (value[:1] == "/" or not _sets_a_secret(value))
    }


def _sets_a_secret(text: str) -> bool:
    """A URL such as `https://npm-proxy.example.com:4873` must not be taken for a setting."""
    return bool(_SECRET_SETTING.search(_HOST_AND_PATH.sub("://", text)))
