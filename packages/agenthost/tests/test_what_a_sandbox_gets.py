"""The rules by which a sealed site picks settings, variables and programs. No sandbox starts."""

import zipfile
from ipaddress import ip_address
from pathlib import Path

import pytest

from agenthost.launch.fetchers import download_command
from agenthost.patches.cache import key_of
from agenthost.patches.snapshots import with_whole_caches
from agenthost.sandbox import toolchains
from agenthost.sandbox.credentials import secrets_in
from agenthost.sandbox.network.hosts import ANY_PUBLIC_HOST, Host, admits
from agenthost.sandbox.obstacles import obstacles_in
from agenthost.sandbox.scrubbing import scrubbed
from agenthost.sandbox.sealing import programs_for
from agenthost.sandbox.site import Site
from agenthost.sandbox.wheels import link_wheels
from agenthost.workplaces.ignored import IgnoredFiles


def plant(folder, files):
    """A value that begins with `->` makes a symlink."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            (folder / name).symlink_to(text[2:])
        else:
            (folder / name).write_text(text.replace("HOME", str(folder)))


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (
            "registry=https://r.test/\n//r.test/:_authToken=S3\n_auth = S3\n",
            "registry=https://r.test/",
        ),
        ("[global]\nindex-url = https://me:S3@r.test/x\n", "[global] index-url = https://r.test/x"),
        ("index-url = https://r.test/x?token=S3\ntimeout = 9\n", "timeout = 9"),
        ('url = "http://npm-proxy.test:4873/keys" \n', 'url = "http://npm-proxy.test:4873/keys"'),
        ("# old: S3\n; S3\na = 1\n", "a = 1"),
        ('[registries.a]\ntoken = """\nS3\n"""\nb = 1\n', "[registries.a] b = 1"),
        ('a = { index = "i", token = "S3" }\nb = 1\n', "b = 1"),
        ("npmScopes:\n  a:\n    npmAuthToken: >\n      S3\n    b: 1\n", "npmScopes: a: b: 1"),
        ('"//r.test/:_authToken" "S3"\nregistry "r"\n', 'registry "r"'),
        (
            "[http]\n\textraheader = AUTHORIZATION: S3\n[commit]\n\tgpgsign = true\n",
            "[http] [commit]",
        ),
        ('[url "https://S3@r.test/"]\n\tinsteadOf = r\n', '[url "https://r.test/"] insteadOf = r'),
        ("https-proxy=http://p.test\nGOPROXY=https://g.test\n", "GOPROXY=https://g.test"),
        (
            "<s><!-- S3 --><servers><server><id>S3</id></server></servers>\n"
            "<gpg.passphrase>S3</gpg.passphrase><url>https://me:S3@r.test</url></s>",
            "<s> <url>https://r.test</url></s>",
        ),
    ],
)
def test_settings_lose_their_secrets(text, kept, saved):
    assert scrubbed(saved(text)).replace("\ufeff", "").split() == kept.split()


@pytest.mark.parametrize(
    ("name", "value", "inside"),
    [
        ("UV_INDEX_URL", "https://me:S3@r.test/x", "https://r.test/x"),
        ("PATH", "/home/monkey:/opt/passes/bin", "/home/monkey:/opt/passes/bin"),
        ("GIT_AUTHOR_NAME", "Ada", "Ada"),
        ("GOPROXY", "https://g.test,direct", "https://g.test,direct"),
        ("CARGO_REGISTRY_TOKEN", "S3", None),
        ("UV_INDEX_A_PASSWORD", "S3", None),
        ("npm_config__auth", "S3", None),
        ("MAVEN_OPTS", "-Xmx1g -Drepo.password=S3", None),
        ("GOOGLE_API_KEY", "S3", None),
    ],
)
def test_a_tools_variable_is_passed_without_secrets(name, value, inside):
    assert toolchains.harmless_variables({name: value}).get(name) == inside


def test_the_users_own_setting_wins_over_ours(tmp_path):
    plant(tmp_path, {".npmrc": "store-dir=~/store\naudit=true", "p/pnpm-lock.yaml": ""})
    env = {"HOME": str(tmp_path), "UV_LINK_MODE": "symlink"}
    ours = toolchains.sandbox_variables(env, tmp_path / "p", offline=True)
    assert "UV_OFFLINE" in ours
    assert ours.keys().isdisjoint(["UV_LINK_MODE", "npm_config_store_dir", "npm_config_audit"])
    assert tmp_path / "store" in toolchains.folders(env, tmp_path / "p")


def test_one_tools_setting_does_not_count_for_another(tmp_path):
    plant(tmp_path, {".npmrc": "offline=false", ".cargo/config.toml": "[net]\noffline = true"})
    ours = toolchains.sandbox_variables({"HOME": str(tmp_path)}, tmp_path, offline=True)
    assert ours["UV_OFFLINE"] == "1"


@pytest.mark.parametrize(
    ("entry", "files", "shown"),
    [
        ("bin", {"bin/a": "", "lib/x": ""}, "bin"),
        (".local/bin", {".local/bin/a": "", ".local/lib/x": ""}, ".local/bin"),
        ("jdk/bin", {"jdk/bin/a": "", "jdk/lib/x": ""}, "jdk"),
        ("mine/bin", {"mine/bin/a": "", "mine/lib/x": "", "mine/.git/HEAD": ""}, "mine/bin"),
        (
            "bin",
            {"bin/a": "->../code/p/run", "code/p/run": "", "code/p/.env": ""},
            "bin code/p/run",
        ),
        (
            "bin",
            {"bin/a": "->../n/node_modules/a/x", "n/node_modules/a/x": ""},
            "bin n/node_modules",
        ),
        ("bin", {"bin/a": "->b", "bin/b": "->a", "bin/c": "->.."}, "bin"),
        (
            "bin",
            {"bin/a": "#!HOME/v/bin/python", "v/pyvenv.cfg": "", "v/bin/python": "->../../py/bin/3"}
            | {"py/bin/3": "", "py/lib/x": "", "v/lib/3/site-packages/a.pth": "HOME/e\nHOME\n"}
            | {"e/a.py": ""},
            "bin e py v",
        ),
    ],
)
def test_what_a_folder_on_path_brings_along(entry, files, shown, tmp_path):
    plant(tmp_path, files)
    programs = programs_for({"HOME": str(tmp_path)})
    programs.add_search_path(str(tmp_path / entry))
    outermost = {path for path in programs.found if programs.found.isdisjoint(path.parents)}
    assert outermost == {tmp_path / name for name in shown.split()}


def test_secrets_are_found_at_any_depth_but_not_in_packages(tmp_path):
    secret = ["local/a/b/c/.env", "local/prod.env", "node_modules/.env"]
    plant(tmp_path, dict.fromkeys([*secret, "node_modules/a/.npmrc", "local/.env/pyvenv.cfg"], ""))
    found = secrets_in([tmp_path / "local", tmp_path / "node_modules"])
    assert set(found) == {tmp_path / name for name in secret}


def test_a_cache_that_ignores_itself_counts_as_one_folder(tmp_path):
    listed = [".venv/.gitignore", ".venv/bin/", "logs/.gitignore", "logs/a"]
    assert with_whole_caches(tmp_path, listed) == [".venv/", "logs/.gitignore", "logs/a"]


def test_a_released_sessions_changes_to_ignored_folders_are_kept(tmp_path):
    root, copy = tmp_path / "project", tmp_path / "copy"
    plant(root, {"modules/theirs": "theirs", "large": "large"})
    plant(tmp_path, {f"copy.layers/{key_of(root / 'modules')}/mine": "mine", "copy/large": ""})
    (copy / "modules").mkdir()
    IgnoredFiles(root, copy, ["modules/", "large"]).bring((), (), tmp_path / "none")
    texts = [file.read_text() for file in sorted(copy.rglob("*")) if file.is_file()]
    assert texts == ["large", "mine", "theirs"]


@pytest.mark.parametrize("file", ["http-v2/a/b/c/d/e/x.body", "http/a/b/c/d/e/x"])
def test_a_wheel_in_pips_cache_gets_its_name_back(file, tmp_path):
    plant(tmp_path, {file: "cc=4,headers", "http-v2/a/b/c/d/e/page.body": "<html>"})
    with zipfile.ZipFile(tmp_path / file, "a") as wheel:
        wheel.writestr("a_b-1.0.dist-info/WHEEL", "Tag: py2-none-any\nTag: py3-none-any\n")
    link_wheels(links := tmp_path / "links", tmp_path, ())
    found = {link.name: link.readlink() for link in links.iterdir()}
    assert found == {"a_b-1.0-py2.py3-none-any.whl": tmp_path / file}


@pytest.mark.parametrize(
    ("command", "download"),
    [
        ("npx -y a@1 --acp", "npx -y --package a@1 --yes --call true"),
        ("npx --registry r -p a@1 b c", "npx --registry r -p a@1 --yes --call true"),
        ("npx --package=a@1 -- b", "npx --package=a@1 --yes --call true"),
        ("uvx --python 3.12 a==1 acp", "uvx --python 3.12 --from a==1 python -c "),
        ("uvx --from a b", "uvx --from a python -c "),
        ("npx --version", ""),
        ("node a", ""),
    ],
)
def test_a_fetcher_downloads_without_running_the_agent(command, download):
    assert " ".join(download_command(command.split()) or ()) == download


@pytest.mark.parametrize(
    ("name", "port", "address", "admitted"),
    [
        ("a.b.test", 443, "93.184.216.34", True),
        ("a.test", 22, "93.184.216.34", False),
        ("a.test", 443, "10.0.0.1", False),
        ("10.0.0.1", 80, "10.0.0.1", False),
        ("localhost", 80, "127.0.0.1", False),
        ("a.test", 80, "fe80::1", False),
    ],
)
def test_a_set_up_reaches_only_public_addresses(name, port, address, admitted):
    assert admits([ANY_PUBLIC_HOST], Host(name, port), ip_address(address)) == admitted


@pytest.mark.parametrize(
    ("output", "hints"),
    [
        ("FileNotFoundError: '/h/data/x'.", ["show /h/data/x"]),
        ("cannot open ~/data/x.", ["show /h/data/x"]),
        ('File "/h/p/a.py", line 3, in /h', []),
        ("KeyError: 'DATABASE_URL'", ["pass_env DATABASE_URL"]),
        ("connect ECONNREFUSED 127.0.0.1:6379", ["allow_host localhost:6379"]),
        (
            'at "localhost" (::1), port 6543 failed: Connection refused',
            ["allow_host localhost:6543"],
        ),
        ("localhost:5432: Connection refused", []),
        ("[Errno 111] Connection refused", ["allow_host localhost:PORT"]),
        ("EROFS: read-only file system", ["sandbox_write"]),
        ("assert 1 == 2", []),
    ],
)
def test_what_a_failures_output_points_to(output, hints):
    hosts, withheld = (Host("localhost", 5432),), {"DATABASE_URL": "x"}
    site = Site((Path("/h/p"),), {"HOME": "/h"}, hosts=hosts, withheld=withheld)
    found = obstacles_in(output, site, lambda path: not path.is_relative_to("/h/p"))
    assert [" ".join(obstacle.hint) for obstacle in found] == hints
