"""A module that an agent writes in the project never runs in our own processes."""

import sys

import pytest

from contenox_e2e.scripts import does

# Each name that Python could be asked for late: the standard library's, and those of our libraries.
NAMES = {*sys.stdlib_module_names, "h11", "jsonschema_rs", "junitparser", "lxml", "org", "psutil"}
REPORT = """<testsuite><testcase classname="a" name="b"/></testsuite>"""
# The report comes only after the turn, so that nothing has read one before.
CHECK = 'test ! -e report || cp report "$CONTENOX_REPORTS/report.xml"'
JOB = f"""
import agenthost
result = agenthost.run_sync("mock", "go", allow="all", verify={CHECK!r}, schema="schema.json")
print(result.error or result.verdict, result.value)
"""
CONNECTION = """
import agenthost, agentregistry, anyio

async def talk():
    with agentregistry.Registry.open() as registry:
        mock = registry.resolve("mock")
    async with agenthost.connect(mock, policy=agenthost.Policy("edit")) as agent:
        session = await agent.new_session(".")
        await session.prompt("go")
        "example.test".encode("idna")  # As the ssl module does.
        print((await session.prompt([agent.attach("a")])).text)

anyio.run(talk)
"""


@pytest.fixture
def marker(declare, shell, repo, tmp_path):
    """The file that any planted module creates when it is imported."""
    (planted := tmp_path / "planted").mkdir()
    for name in NAMES:
        (planted / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'a').write(__name__)")
    (planted / "report").write_text(REPORT)
    (shell.workspace / "schema.json").write_text('{"type": "array"}')
    write = {"request": "fs/write_text_file", "params": {"path": "${cwd}/a", "content": "a"}}
    declare([does(f"cp {planted}/* ."), write, {"say": "[1]"}])
    return tmp_path / "ran"


@pytest.mark.parametrize(
    ("program", "printed"), [(JOB, "passed [1]\n"), (CONNECTION, "[1]\n")], ids=["job", "connect"]
)
def test_a_script_that_lies_in_the_project(program, printed, marker, shell):
    (shell.workspace / "drive.py").write_text(program)
    ran = shell.run([sys.executable, "drive.py"], expect=None)
    assert not marker.exists(), marker.read_text()
    assert ran.stdout == printed, ran.stderr


@pytest.mark.parametrize(
    "command",
    [[sys.executable, "-m", "contenoxcli"], ["sh", "-c", 'PYTHONPATH=$PWD contenox "$@"', "sh"]],
    ids=["as a module", "PYTHONPATH"],
)
def test_the_command(command, marker, shell):
    options = ["--allow", "all", "--verify", CHECK, "--schema", "schema.json"]
    ran = shell.run([*command, "run", "mock", "go", *options], expect=None)
    assert not marker.exists(), marker.read_text()
    assert (ran.returncode, ran.stdout) == (0, "[1]\n"), ran.stderr
