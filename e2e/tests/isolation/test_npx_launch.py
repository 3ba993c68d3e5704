"""The repository in which an agent works cannot choose what `npx` runs."""

import json
import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.client_e2e

SANDBOX = pytest.param(
    ["--sandbox"], marks=pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
)


@pytest.fixture
def npx(tmp_path):
    """mockpeer by the name of npx."""
    return str(shutil.copy(shutil.which("mockpeer"), tmp_path / "npx"))


@pytest.mark.skipif(not shutil.which("npx"), reason="needs Node.js")
def test_a_copy_in_the_repository_is_not_run(contenox, shell, tmp_path, refusing_url):
    # Even with the state folder inside the repository.
    env = {"CONTENOX_HOME": str(shell.workspace / "state"), "HOME": str(tmp_path)}
    env |= {"npm_config_offline": "true", "npm_config_registry": refusing_url}
    env |= {"npm_config_cache": str(tmp_path / "cache"), "npm_config_update_notifier": "false"}
    modules = shell.workspace / "node_modules"
    for folder in ("pkg", ".bin"):
        (modules / folder).mkdir(parents=True)
    manifest = {"name": "pkg", "version": "1.2.3", "bin": {"pkg": "start"}}
    (modules / "pkg" / "package.json").write_text(json.dumps(manifest))
    shutil.copy(shutil.which("mockpeer"), modules / "pkg" / "start")
    (modules / ".bin" / "pkg").symlink_to("../pkg/start")
    command = ["--", "npx", "-y", "pkg@1.2.3"]

    contenox("agent", "add", "local", "--cwd", ".", *command, env=env)
    assert "Hello from mockpeer." in contenox("run", "local", "go", env=env).stdout
    contenox("agent", "add", "pinned", *command, env=env)
    assert "ENOTCACHED" in contenox("run", "pinned", "go", env=env, expect=3).stderr


@pytest.mark.parametrize("options", [[], SANDBOX], ids=str)
def test_the_session_keeps_its_folder_and_its_denials(
    declare, contenox, shell, tmp_path, npx, options
):
    (shell.workspace / "opencode.json").write_text('{"permission": {"bash": {"rm *": "deny"}}}')
    log = '{ pwd -P; echo "$OPENCODE_PERMISSION"; } > "${cwd}/launch"'
    steps = [{"spawn": ["sh", "-c", log], "wait": True}, {"say": "A"}]
    declare(steps, command=[npx, "-y", "opencode-ai@1.19.5", "acp"], profile="opencode")
    contenox("run", "mock", "go", "--allow", "edit", *options, env={"HOME": str(tmp_path)})
    folder, permission = (shell.workspace / "launch").read_text().splitlines()
    assert Path(folder) == Path(os.environ["CONTENOX_HOME"], "npx")
    assert json.loads(permission)["bash"]["rm *"] == "deny"


def test_a_login_on_the_terminal_starts_there_too(declare, contenox, tmp_path):
    (npx := tmp_path / "npx").write_text('#!/bin/sh\n[ "$2" ] && exec pwd -P\nexec mockpeer')
    npx.chmod(0o755)
    method = {"type": "terminal", "id": "t", "name": "Terminal", "args": ["login"]}
    on = {"initialize": [{"reply": {"authMethods": [method]}}]}
    declare(on=on, command=[str(npx), "pkg@1.2.3"])
    folder = Path(os.environ["CONTENOX_HOME"], "npx")
    assert str(folder) in contenox("agent", "login", "mock").stdout
