"""A project's file: how it is read, what it may do unapproved, and how long an approval lasts."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from agenthost import Action, BadRequest, Policy
from agenthost.errors import NotApproved
from agenthost.jobs.options import read_options
from agenthost.jobs.project.approvals import approvals_file, fingerprint_of, is_approved
from agenthost.jobs.project.defaults import merge, with_project
from agenthost.jobs.project.draft import create_project_file, draft_of
from agenthost.jobs.project.file import KEYS, parse_project_file, read_project_file
from agenthost.workplaces.terms import Checks, Terms

SAMPLES = Path(__file__).parents[1] / "samples"
SAMPLE = (SAMPLES / "project-v1.toml").read_bytes()
SHOP = Path("/home/ada/shop")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path / "state"))
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
def obey(root):
    """The options of a job whose project's file has this text."""

    def options(text, stored=None, interface="run", **typed):
        given = read_options({"project": True, **typed}, interface, stored=stored)
        return with_project(given, parse_project_file(text.encode(), root))

    return options


@pytest.mark.parametrize(
    "content", [SAMPLE, SAMPLE.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + SAMPLE.rstrip()]
)
def test_the_samples_of_version_1_open_however_the_file_was_saved(root, content):
    file = parse_project_file(content, SHOP)
    assert file.agent == "claude"
    assert file.values == {
        "setup": "uv sync",
        "verify": ("uv run pytest -q", "uv run ruff check ."),
        "allow-host": ("localhost:5432",),
        "hide": (SHOP / "private/*",),
        "timeout": 900,
        "retries": 3,
        "strict": True,
    }
    assert not is_approved(SHOP, fingerprint_of(file))
    approvals_file(SHOP).parent.mkdir(parents=True)
    shutil.copy(SAMPLES / "approvals-v1.json", approvals_file(SHOP))
    assert is_approved(SHOP, fingerprint_of(file))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('verfy = "x"', "line 2: unknown key 'verfy'; did you mean `verify`?"),
        ('allow_host = "x"', "did you mean `allow-host`?"),
        ('"--verify" = "x"', "line 2: unknown key '--verify'; did you mean `verify`?"),
        ('test = "pytest"', "did you mean `verify`?"),
        ("zzz = 1", "the keys are version, agent, "),
        ('[contenox]\nverify = "x"', "line 2: [contenox] starts a table"),
        ("trust = true", "`trust` is about one command"),
        ('cwd = "/"', "`cwd` is about one command"),
        ("new = 1\nversion = 2", "line 3: version 2 is not supported; upgrade"),
        ('version = "1"', "write version = 1"),
        ("agent = 3", "`agent` must be one name"),
        ('strict = "false"', "`strict` must be true or false, without quotes"),
        ("timeout = true", "`timeout` must be a number of seconds"),
        ("retries = -1", "line 2: `retries` must be a whole number"),
        ("verify = []", "`verify` is empty"),
        ("verify = [1]", "`verify` must be a shell line"),
        ('verify.unit = "x"', "line 2: `verify` must be a shell line"),
        ('verify = "a\\u0000"', "NUL"),
        ('setup = ["a", "b"]', "join its commands with &&"),
        ('deny = "edt"', "line 2: "),
        ('allow-host = "a b"', "line 2: "),
        ('set = "model=x"', 'write model = "…"'),
        ('tests = "../x"', "a glob in the repository"),
        ('setup = """\nretries = 1\n"""\nretries = "x"', "line 5: `retries`"),
        (
            "verify = pytest -q",
            "line 2, near `verify`: not valid TOML: Invalid value; a line looks",
        ),
        ("verify = \u201cpytest\u201d", "curly quotes"),
        ('setup = "a"\rverify = "b"', "line endings of Unix or Windows"),
        ('verify =\xa0"x"', "invisible character"),
        ('setup = "uv\xa0sync"', "line 2: `setup` has a no-break space"),
        ('verify = "grep \\d"', "single quotes"),
        ('verify = "a"\nverify = "b"', "give each key once"),
        ('verify = [\n  "a"\n  "b"\n]', "line 4, near `verify`"),
        ('verify = ["a"', "line 2, near `verify`"),
        ('["\\u001b[2J"]\na = 1', "\\u001b[2J"),
        pytest.param("#" * 20_000, "16 KiB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, said):
    with pytest.raises(BadRequest) as refused:
        parse_project_file(f"# A comment.\n{text}\n".encode(), SHOP)
    assert str(refused.value).startswith(f"{SHOP}/contenox.toml") and said in str(refused.value)
    assert str(refused.value).isprintable()


def test_a_symlink_is_neither_read_nor_written_through(root):
    (root / "contenox.toml").symlink_to(target := root.parent / "elsewhere")
    with pytest.raises(BadRequest, match="there already"):
        create_project_file(root, "version = 1")
    assert not target.exists()
    with pytest.raises(BadRequest, match="is a symlink"):
        read_project_file(root)


SAFE = "verify setup tests retries hide deny timeout idle-timeout max-steps max-cost"
VALUES = {"accept": '"old-failures"', "set": '"a=b"', "allow": '"edit"', "deny": '"edit"'}


@pytest.mark.parametrize("key", [key for key in KEYS if key not in ("copy", "isolate")])
def test_in_isolation_only_the_safe_keys_work_unapproved(obey, key):
    text = f"{key} = " + VALUES.get(key, '"1"' if KEYS[key].metavar else "true")
    text = text.replace('"1"', '"example.com"') if key == "allow-host" else text
    if key not in SAFE.split():
        with pytest.raises(NotApproved, match=f"it sets `{key}`"):
            obey(text, isolate=True)
        obey(text, isolate=True, trust=True)
    assert list(obey(text, isolate=True).from_project) == [key]


@pytest.mark.parametrize(
    ("text", "how", "refused"),
    [
        ('verify = "x"', {}, "`verify` would run outside"),
        ('verify = "x"', {"sandbox": True}, "`verify` would run outside"),
        ('setup = "x"', {"copy": True}, "`setup` would run outside"),
        ('verify = "x"\nisolate = true', {}, "it sets `isolate`"),
        ("isolate = false", {"stored": {"--isolate": []}}, "it sets `isolate`"),
        ('hide = "~/.claude/settings.json"', {"isolate": True}, "`hide`"),
        ('hide = "a/../../b"', {"isolate": True}, "`hide`"),
        ('hide = "out/settings"', {"isolate": True}, "`hide`"),
        ('hide = "o*/*"', {"isolate": True}, "`hide`"),
        # What has no effect needs no approval.
        ('verify = "x"', {"verify": "mine"}, None),
        ('verify = "x"', {"interface": "chat"}, None),
        ('setup = "x"', {}, None),
        ('allow-host = "a.example"', {"allow_host": "b.example"}, None),
        ("isolate = true", {"copy": True}, None),
        ("apply = true", {"interface": "batch"}, None),
        ("strict = true", {"interface": "python", "strict": False}, None),
    ],
)
def test_what_needs_approval_depends_on_the_job(obey, root, text, how, refused):
    (root / "out").symlink_to(root.parent)
    (root.parent / "settings").touch()
    if refused:
        with pytest.raises(NotApproved, match=refused):
            obey(text, **how)
    else:
        assert obey(text, **how).from_project == {}


@pytest.mark.parametrize(
    ("key", "stored", "in_file", "typed", "approved", "result"),
    [
        ("retries", "1", "2", None, False, 2),
        ("retries", "1", "2", 0, True, 0),
        ("max-steps", None, "9", None, False, 9),
        ("max-steps", "10", "9", None, False, 9),
        ("max-steps", "0", "9", None, False, 0),
        ("max-steps", "5", "9", None, True, 9),
        ("max-steps", None, "9", 20, False, 20),
        ("deny", "edit", '"fetch"', None, True, ("edit", "fetch")),
        ("deny", None, '"fetch"', "edit", False, ("edit", "fetch")),
        ("hide", "/a", '"b"', None, True, (Path("/a"), SHOP / "b")),
    ],
)
def test_the_order_of_precedence(key, stored, in_file, typed, approved, result):
    name = KEYS[key].name
    options = read_options({name: typed}, "run", stored={f"--{key}": [stored]} if stored else {})
    file = parse_project_file(f"{key} = {in_file}".encode(), SHOP)
    assert getattr(merge(options, file, approved=approved), name) == result


def test_a_denial_adds_to_a_programs_own_policy(obey):
    policy = obey('deny = "edit"', interface="python", policy=Policy("all")).policy
    assert [policy.judge(Action(kind), SHOP).decision for kind in ("edit", "fetch")] == [
        "deny",
        "allow",
    ]


def test_a_follow_up_keeps_its_checks_whatever_the_file_now_says():
    earlier = Terms("isolated", SHOP, checks=Checks(("pytest",)))
    options = read_options({"isolate": True}, "run").inheriting(earlier)
    file = parse_project_file(b'verify = "true"\nsetup = "rm -r tests"\ntests = "*"', SHOP)
    merged = merge(options, file, approved=False)
    assert (merged.checks, merged.set_up) == (earlier.checks, None)


def test_unapproved_lines_never_leave_isolation(obey, root):
    options = obey('verify = "x"', isolate=True)
    (terms := Terms("isolated", root, checks=options.checks)).require_approval()
    with pytest.raises(BadRequest, match="only in isolation"):
        replace(terms, kind="copy").require_approval()


def test_an_approval_lasts_while_the_file_means_the_same(obey, root):
    text, policy = 'show = "data"\npolicy = "p.toml"\n', root / "p.toml"
    policy.write_text("")
    obey(text, trust=True)
    obey(text + "retries = 1", trust=True)
    assert obey("# Why.\r\npolicy = 'p.toml'\r\nshow = \"data\"").project_is_approved
    with pytest.raises(NotApproved):
        obey(text + "retries = 2")
    policy.write_text('allow = "all"')
    with pytest.raises(NotApproved):
        obey(text)
    obey(text, trust=True)
    (root / "data").symlink_to(root.parent / "keys")
    with pytest.raises(NotApproved) as refused:
        obey(text)
    assert f"  # a symlink leads to {root.parent / 'keys'}" in refused.value.settings


@pytest.mark.parametrize("damage", [('"version": 1', '"version": 2'), ("{", ""), ("project", "b")])
def test_a_record_that_is_not_understood_approves_nothing(obey, root, damage):
    obey("strict = true", trust=True)
    approvals_file(root).write_text(approvals_file(root).read_text().replace(*damage))
    with pytest.raises(NotApproved):
        obey("strict = true")


def test_what_is_shown_for_approval_hides_nothing(obey):
    line = 'verify = "rm x\\r\\u001b[2Kpytest\\n\\u202e\\u200b TOKEN=$(curl x)"'
    with pytest.raises(NotApproved) as refused:
        obey(line)
    assert refused.value.settings == [line]


def test_a_draft_reads_back_as_it_was_given_and_is_approved(root):
    settings = {"agent": "a", "verify": ['echo "é\\" \n\x7f😀'], "show": ["~/data"]}
    create_project_file(root, draft_of(settings, failed_set_up="a\nstrict = true"))
    file = read_project_file(root)
    assert file.stated == settings and is_approved(root, fingerprint_of(file))
