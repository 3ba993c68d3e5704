"""What `--isolate` adds to a launch: the copy that the agent sees, and a reduced environment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

# None of these holds a secret. They say who and where the user is, and where the tools are.
_HARMLESS_VARIABLES = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "USER"),
    *("CI", "COLORTERM", "LANG", "LANGUAGE", "LC_*", "NO_COLOR", "TERM", "TZ"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *(
        "CURL_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
        "SSL_CERT_DIR",
        "SSL_CERT_FILE",
    ),
    *("CARGO_HOME", "CONDA_PREFIX", "GOPATH", "GOROOT", "JAVA_HOME", "LD_LIBRARY_PATH"),
    *("NODE_PATH", "NVM_DIR", "PYENV_ROOT", "PYTHONPATH", "RUSTUP_HOME", "VIRTUAL_ENV"),
)


@dataclass(frozen=True)
class Isolation:
    """The folders and variables of an isolated agent. `root` is the user's real folder."""

    root: Path
    copy: Path
    """The copy, which the sandbox mounts at `root`."""
    layers: Path
    """The folder that receives the agent's writes outside the copy, such as those to its home."""
    ignored: Sequence[Path]
    """The folders and files of `root` that are not in the copy, since git ignores them."""
    borrowed: Sequence[Path]
    """The object stores of the user's repository, which the copy's `.git` reads as alternates."""
    pass_env: Sequence[str]
    users_env: Mapping[str, str] = field(repr=False)

    @property
    def env(self) -> dict[str, str]:
        return named_in(self.users_env, (*_HARMLESS_VARIABLES, *self.pass_env))


def named_in(env: Mapping[str, str], globs: Iterable[str]) -> dict[str, str]:
    """Return the variables of `env` whose names match one of the globs."""
    return {name: env[name] for glob in globs for name in env if fnmatchcase(name, glob)}
