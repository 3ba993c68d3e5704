"""The usual places of a user's secrets.

A sealed site shows little of the home folder in any case. These stay hidden even where it shows a
folder around them, such as a toolchain's, or one that the user names with `--show`.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import translate
from itertools import islice
from pathlib import Path

from agenthost.local.variables import expand
from agenthost.patches.snapshots import is_cache

ENV_FILES = (".env", ".env.*", "*.env")
USUAL_PROJECT_SECRETS = (
    *(".env", ".env.local", ".env.development", ".env.production", ".env.test"),
    *(".envrc", ".netrc", ".npmrc", ".pypirc"),
)
MAX_SEARCHED_ENTRIES = 100_000
_PROJECT_SECRET = re.compile("|".join(map(translate, (*ENV_FILES, *USUAL_PROJECT_SECRETS))))

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .terraform.d .terraformrc .vault-token
    .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .s3cfg .boto .env .pki
    .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .claude.json .mozilla .thunderbird .password-store
    .bash_history .zsh_history .python_history .node_repl_history .psql_history .mysql_history
"""
_BELOW = {
    "~": _IN_HOME,
    "${CARGO_HOME:-~/.cargo}": "credentials credentials.toml",
    "${XDG_CONFIG_HOME:-~/.config}": "gh glab-cli hub gcloud doctl op rclone sops github-copilot "
    "git/credentials google-chrome chromium BraveSoftware microsoft-edge mozilla",
    "${XDG_DATA_HOME:-~/.local/share}": "keyrings kwalletd python_keyring fish/fish_history atuin "
    "uv/credentials contenox",
    "${XDG_CACHE_HOME:-~/.cache}": "huggingface/token huggingface/stored_tokens",
}
_BY_VARIABLE = (
    *("AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG", "DOCKER_CONFIG", "GH_CONFIG_DIR"),
    *("GNUPGHOME", "GOOGLE_APPLICATION_CREDENTIALS", "HISTFILE", "KUBECONFIG", "NETRC"),
)
_MOST_LOOKED_AT = 200


def credentials(users: Mapping[str, str], given: Mapping[str, str]) -> Iterator[Path]:
    """Yield the paths to hide, going by the user's variables `users`. They need not exist.

    A file that a variable such as KUBECONFIG names is hidden too, unless that variable is among
    those `given` to the program.
    """
    home = expand("~/", users)
    # A variable may move a folder for one program and not for another, so both places are hidden.
    for env in (users, {"HOME": str(home)}):
        for folder, names in _BELOW.items():
            for path in (expand(folder, env) / name for name in names.split()):
                yield from (path, *_linked_from(path))
    yield from home.glob(".claude.json.*")
    named = os.pathsep.join(users[name] for name in _BY_VARIABLE if name in users.keys() - given)
    yield from (Path(p) for p in named.split(os.pathsep) if p.startswith("/") and p != os.devnull)


def secrets_in(paths: Iterable[Path], *, deeply: bool = True) -> Iterator[Path]:
    """Yield the files such as `.env` or `.npmrc` among these paths and below them, breadth first.

    In a folder that a tool fills, such as `node_modules`, only the first level is searched. What is
    deeper came from a registry, and its package may need it.
    """
    paths, searched = list(paths), 0
    yield from filter(is_project_secret, paths)
    folders = deque(
        (path, deeply and not is_cache(path)) for path in paths if not path.is_symlink()
    )
    while folders and searched < MAX_SEARCHED_ENTRIES:
        folder, goes_deeper = folders.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                searched += 1
                if _PROJECT_SECRET.match(entry.name) and is_project_secret(folder / entry.name):
                    yield folder / entry.name
                elif goes_deeper and entry.is_dir(follow_symlinks=False):
                    folders.append((folder / entry.name, not is_cache(folder / entry.name)))


def is_project_secret(path: Path) -> bool:
    """Whether this is a file such as `.env`, and not a virtual environment that is named so."""
    return bool(_PROJECT_SECRET.match(path.name)) and not os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def _linked_from(folder: Path) -> list[Path]:
    """Return the targets of a folder's symlinks. Dotfile managers keep the real files elsewhere."""
    with suppress(OSError):
        links = filter(Path.is_symlink, islice(folder.iterdir(), _MOST_LOOKED_AT))
        return [link.resolve() for link in links if link.is_file()]
    return []
