"""The usual places of a user's secrets, which are hidden from an isolated agent."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from agenthost.launch.isolation import Isolation
from agenthost.launch.profiles.profile import built_in, expand
from agenthost.patches.watch import ENV_FILES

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
_IN_A_PROJECT = (*ENV_FILES, ".envrc", ".netrc", ".npmrc", ".pypirc")
_MOST_LOOKED_AT = 200


def credentials(isolation: Isolation, given: Mapping[str, str]) -> Iterator[Path]:
    """Yield the paths to hide. They need not exist.

    They include the state folders of every known agent, so the caller must exempt those of the
    agent that runs. A file that a variable such as KUBECONFIG names is hidden too, unless that
    variable is among those `given` to the agent.
    """
    users, home = isolation.users_env, expand("~/", isolation.users_env)
    # A variable may move a folder for one program and not for another, so both places are hidden.
    for env in (users, {"HOME": str(home)}):
        for folder, names in _BELOW.items():
            for path in (expand(folder, env) / name for name in names.split()):
                yield from (path, *_linked_from(path))
        for profile in built_in().values():
            yield from profile.state_paths(env)
    yield from home.glob(".claude.json.*")
    named = os.pathsep.join(users[name] for name in _BY_VARIABLE if name in users.keys() - given)
    yield from (Path(p) for p in named.split(os.pathsep) if p.startswith("/") and p != os.devnull)
    for ignored in isolation.ignored:
        with suppress(OSError):
            inside = ignored.iterdir() if ignored.is_dir() else ()
            yield from filter(is_env_file, [ignored, *inside])


def _linked_from(folder: Path) -> list[Path]:
    """Return the targets of a folder's symlinks. Dotfile managers keep the real files elsewhere."""
    with suppress(OSError):
        links = filter(Path.is_symlink, islice(folder.iterdir(), _MOST_LOOKED_AT))
        return [link.resolve() for link in links if link.is_file()]
    return []


def is_env_file(path: Path) -> bool:
    """Whether this is a file such as `.env` or `.npmrc`, and not a virtual environment named so."""
    is_named_so = any(fnmatchcase(path.name, glob) for glob in _IN_A_PROJECT)
    return is_named_so and not (path / "pyvenv.cfg").exists()
