"""Where users keep secrets that an isolated agent has no business with."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agenthost.launch.isolation import Isolation
from agenthost.launch.profiles.profile import built_in, expand

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .terraform.d .terraformrc .vault-token
    .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .s3cfg .boto .env .pki
    .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .claude.json .mozilla .thunderbird .password-store
    .bash_history .zsh_history .python_history .node_repl_history .psql_history .mysql_history
"""
_BELOW = {
    "~": _IN_HOME,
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
_ENV_FILE = re.compile(r"\.env.*|.*\.env")


def credentials(isolation: Isolation, given: Mapping[str, str]) -> Iterator[Path]:
    """Every agent's own folders are among them. A file is not, if a `given` variable names it."""
    env = isolation.users_env
    for folder, names in _BELOW.items():
        yield from (expand(folder, env) / name for name in names.split())
    named = (env[name] for name in _BY_VARIABLE if name in env and name not in given)
    yield from (Path(path) for path in named if path.startswith("/") and path != "/dev/null")
    for profile in built_in().values():
        yield from {
            *profile.state_paths(env),
            *profile.state_paths({"HOME": str(expand("~/", env))}),
        }
    for ignored in isolation.ignored:
        with suppress(OSError):
            yield from filter(
                is_env_file, [ignored, *(ignored.iterdir() if ignored.is_dir() else ())]
            )


def is_env_file(path: Path) -> bool:
    """Some people call a virtual environment `.env`."""
    return bool(_ENV_FILE.fullmatch(path.name)) and not (path / "pyvenv.cfg").exists()
