"""`contenox batch` and `agenthost.batch`, on this machine."""

import json
import signal
from html.parser import HTMLParser
from xml.etree import ElementTree

import anyio
import pytest

import agenthost
from agenthost import BadRequest, Task
from contenox_e2e.processes import wait_until
from contenox_e2e.repositories import contents, make_repository
from contenox_e2e.scripts import ask, does, tool, update

pytestmark = pytest.mark.slow

SAY = {"say": "Done."}
HANG = {"wait_for": "cancel"}
CHECK = ["--allow", "edit", "--verify", "grep -q new a"]


def writes(text):
    return [does(f"echo {text} > a"), SAY]


@pytest.fixture
def repos(shell):
    folders = [shell.workspace / "repos" / name for name in ("x", "y", "z")]
    return [make_repository(folder, {"a": f"{folder.name}\n"}) for folder in folders]


@pytest.fixture
def batch_json(contenox):
    def run(*options, **how):
        return json.loads(contenox("batch", "go", "--json", *options, **how).stdout)["jobs"]

    return run


@pytest.fixture
def starts(tmp_path):
    return lambda: len((tmp_path / "starts").read_text()) if (tmp_path / "starts").exists() else 0


def kinds(jobs):
    return [job["error"] and job["error"]["kind"] for job in jobs]


def test_each_cell_is_an_ordinary_job_in_a_copy(declare, contenox, batch_json, repos, shell):
    declare(writes("new"), name="good")
    declare(writes("wrong"), name="bad")
    before = contents(shell.workspace)
    jobs = batch_json("--agent", "good,bad", "--each", "repos/*", "--attempts", "2", *CHECK)
    assert [(job["task"], job["attempt"], job["agent"]) for job in jobs] == [
        (f"repos/{name}", attempt, agent)
        for name in "xyz"
        for attempt in (1, 2)
        for agent in ("good", "bad")
    ]
    assert kinds(jobs) == [None, "verify_failed"] * 6
    assert contents(shell.workspace) == before
    shown = json.loads(contenox("job", "show", jobs[4]["job_id"], "--json").stdout)
    assert {key: shown[key] for key in jobs[4].keys() - {"task", "attempt"}}.items() <= jobs[
        4
    ].items()
    assert jobs[4]["text"] == "Done." and jobs[4]["cwd"] == str(repos[1])
    contenox("job", "apply", jobs[4]["job_id"])
    assert [(repo / "a").read_text() for repo in repos] == ["x\n", "new\n", "z\n"]


def test_the_tables_and_the_log(declare, contenox, repo):
    cost = update("usage_update", used=1, size=9, cost={"amount": 0.25, "currency": "USD"})
    usage = {"inputTokens": 1000, "outputTokens": 200, "totalTokens": 1200}
    declare(
        [cost, *writes("new"), {"reply": {"stopReason": "end_turn", "usage": usage}}], name="good"
    )
    declare([tool("execute"), ask("reject_once"), SAY], name="bad")
    done = contenox("batch", "go", "--agent", "good", "--agent", "bad", "--attempts", "2", *CHECK)
    rows = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    assert all(part in rows["good"] for part in ("2 of 2", "2,400", "0.50 USD", "+2 -2"))
    assert "0 of 2" in rows["bad"]
    assert "workspace · good #2: started" in done.stderr
    assert "workspace · good: verified, 1 file changed (+1 -1)" in done.stderr
    assert done.stderr.count("denied: [execute]") == 1
    assert "\x1b" not in done.stderr


def test_a_live_table_on_a_terminal(declare, repo, terminal):
    declare([tool("read"), HANG], name="slow")
    declare([SAY], name="quick")
    shown = terminal("contenox batch go --agent slow,quick")
    shown.see("[read] Try read")
    shown.see("1 passed, 1 running")
    shown.press("\x03")
    shown.see("stopped by SIGINT")
    assert "DOING" not in shown.text and "quick: passed" in shown.text


def test_first_cancels_the_rest_and_apply_takes_the_winner(declare, contenox, repo, tmp_path):
    declare([does(f"echo slow > a; touch {tmp_path}/began"), HANG], name="slow")
    waits = does(f"until [ -e {tmp_path}/began ]; do sleep 0.02; done")
    declare([waits, *writes("new")], name="quick")
    options = ["--agent", "slow,quick", "--attempts", "2", "--parallel", "2", *CHECK]
    done = contenox("batch", "go", "--first", "--apply", "--json", *options)
    jobs = json.loads(done.stdout)["jobs"]
    assert kinds(jobs) == ["interrupted", None, "interrupted", "interrupted"]
    assert [job["job_id"] is None for job in jobs] == [False, False, True, True]
    assert [job["changes"]["applied"] for job in jobs[:2]] == [False, True]
    assert f"Applied to workspace: quick's patch, job {jobs[1]['job_id']}" in done.stderr
    assert (repo / "a").read_text() == "new\n"


def test_apply_takes_one_patch_that_changes_something_and_fits(declare, batch_json, repo):
    declare([SAY], name="idle")
    declare([does(f"echo one > a; echo mine > {repo}/a"), SAY], name="clashes")
    for name in ("fits", "also"):
        declare([does(f"echo {name} > c"), SAY], name=name)
    jobs = batch_json("--agent", "idle,clashes,fits,also", "--allow", "edit", "--apply")
    assert [job["changes"]["applied"] for job in jobs] == [False, False, True, False]
    assert kinds(jobs) == [None] * 4
    assert [(repo / name).read_text() for name in "ac"] == ["mine\n", "fits\n"]


def test_a_task_whose_patches_do_not_fit_has_failed(declare, batch_json, repo):
    declare([does(f"echo one > a; echo mine > {repo}/a"), SAY])
    assert kinds(batch_json("--agent", "mock", "--allow", "edit", "--apply", expect=1)) == [
        "apply_failed"
    ]


def test_a_patch_that_nobody_approved_is_held_back_later_too(declare, batch_json, repo):
    declare(writes("new"))
    assert kinds(batch_json("--agent", "mock", "--apply", expect=1)) == ["unasked"]
    batch_json("--agent", "mock", "--name", "n")
    [job] = batch_json("--agent", "mock", "--name", "n", "--apply", expect=1)
    assert "approval" in job["error"]["message"] and (repo / "a").read_text() == "old\n"
    batch_json("--agent", "mock", "--name", "n", "--apply", "--allow", "edit")
    assert (repo / "a").read_text() == "new\n"


def test_an_agent_that_does_nothing_wins_no_race_for_a_patch(declare, contenox, repo):
    declare([SAY], name="idle")
    declare(writes("new"))
    race = ["batch", "go", "--allow", "edit", "--first", "--apply", "--parallel", "1"]
    assert "nothing to apply" in contenox(*race, "--agent", "idle").stderr
    contenox(*race, "--agent", "idle,mock")
    assert (repo / "a").read_text() == "new\n"


@pytest.mark.parametrize(("parallel", "runs"), [("1", 2), ("4", 1)])
def test_broken_folders_do_not_starve_the_rest(declare, batch_json, shell, parallel, runs):
    for name in "abcde":
        (shell.workspace / name).mkdir()
    # A sound job goes on only when the three others have failed.
    failed = "cat $CONTENOX_HOME/jobs/*/result.json | grep -o agent_failed | wc -l"
    waits = does(f"until [ $({failed}) -ge 3 ]; do sleep 0.05; done")
    opens = {"spawn": ["sh", "-c", 'case "$0" in */[abc]) kill $PPID;; esac', "${params.cwd}"]}
    declare([waits, SAY], {"session/new": [opens | {"wait": True}]})
    options = ["--agent", "mock", "--each", "*", "--name", "n", "--parallel", parallel]
    jobs = [batch_json(*options, expect=1) for _ in range(runs)][-1]
    assert kinds(jobs) == ["agent_failed"] * 3 + [None] * 2


def test_what_makes_a_job_the_same_as_an_earlier_one(declare, shell, starts):
    declare([SAY])
    (shell.workspace / "postgres-tools").mkdir()
    for spec in ("one", "one", "two"):
        (shell.workspace / "spec").write_text(spec)
        options = [
            "--agent",
            "mock",
            "--each",
            "post*",
            "--name",
            "postgres-tools",
            "--file",
            "spec",
        ]
        shell.contenox("batch", "go", *options, env={"DB_PASSWORD": "postgres-tools"})
    assert starts() == 2


def test_a_reader_that_leaves_costs_no_report(declare, shell, repo):
    declare([SAY])
    shell.run(["sh", "-c", "contenox batch go --agent mock --junit ../j.xml --json | true"])
    assert "<testcase" in (repo.parent / "j.xml").read_text()


def test_more_jobs_at_once_than_open_files_allow(declare, shell, repo):
    declare([SAY])
    line = "ulimit -n 64; contenox batch go --agent mock --attempts 4"
    assert "ulimit -n" in shell.run(["sh", "-c", f"{line} --parallel 4"], expect=2).stderr
    assert "4 of 4" in shell.run(["sh", "-c", line]).stdout


def test_a_tasks_file_overrides_the_command(declare, batch_json, repos, shell):
    declare([{"say": "${prompt}"}])
    lines = [
        {"id": 1, "cwd": "repos/x"},
        {"id": "two", "cwd": "repos/y", "prompt": "own", "verify": "grep -q x a"},
    ]
    (shell.workspace / "tasks").write_text("\n".join(map(json.dumps, lines)))
    one, two = batch_json("--agent", "mock", "--tasks", "tasks", "--retries", "1", expect=1)
    assert (one["task"], one["text"], one["verify"], one["error"]) == ("1", "go", None, None)
    assert two["messages"][0] == "own" and two["verify"]["attempts"] == 2


def test_tasks_may_be_piped_in(declare, shell, repo):
    declare([{"say": "${prompt}"}])
    options = ["--agent", "mock", "--tasks", "/dev/stdin", "--json"]
    (file := shell.workspace / "tasks").write_text('{"id": "a"}')
    with file.open() as redirected:
        for how in ({"input": file.read_text()}, {"stdin": redirected}):
            done = shell.contenox("batch", "go", *options, **how)
            assert [job["text"] for job in json.loads(done.stdout)["jobs"]] == ["go"]


def test_each_agent_has_its_own_defaults(declare, contenox, batch_json, repo):
    for name in ("one", "two"):
        declare(writes("new"), name=name)
    contenox("agent", "set", "one", "--verify", "false", "--copy", "--apply")
    assert kinds(batch_json("--agent", "one,two")) == ["verify_failed", None]
    assert kinds(batch_json("--agent", "one,two", "--verify", "true")) == [None, None]
    assert kinds(batch_json("--agent", "one,two", "--no-defaults")) == [None, None]
    assert (repo / "a").read_text() == "old\n"


def test_a_timeout_is_for_each_job_and_stops_no_other(declare, batch_json, repo):
    declare([HANG], name="slow")
    declare([{"exit": 9}], name="dies")
    jobs = batch_json("--agent", "slow,dies", "--timeout", "2", "--parallel", "1", expect=1)
    assert kinds(jobs)[0] == "timeout" and jobs[1]["job_id"] is not None


@pytest.mark.parametrize(
    ("on", "kind"),
    [
        ({"initialize": [{"exit": 1}]}, "agent_failed"),
        ({"session/new": [{"error": {"code": -32000, "message": "Log in"}}]}, "login_required"),
    ],
)
def test_an_agent_that_cannot_start_is_given_up(declare, batch_json, shell, starts, on, kind):
    declare(on=on, name="broken")
    declare([SAY], start=False)
    for number in range(6):
        (shell.workspace / str(number)).mkdir()
    jobs = batch_json("--agent", "broken,mock", "--each", "*", "--parallel", "1")
    assert starts() == 3 and kinds(jobs) == [kind, None] * 6
    assert jobs[-2]["job_id"] is None and "not tried" in jobs[-2]["error"]["message"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("go", "needs an agent"),
        ("--agent mock", "there is no prompt"),
        ("go --agent mock,nobody", "no agent named 'nobody'"),
        ("go --agent mock,mock", "--attempts"),
        ("go --agent mock --attempts 0", "1 or more"),
        ("go --agent mock --attempts 100001", "past the limit"),
        ("go --agent mock --parallel 0", "from 1 to"),
        ("go --agent mock --name ''", "cannot be a name"),
        ("go --agent mock --each nothing*", "no folder matches"),
        ("--agent mock --each repos/x repos/y go", "quote it"),
        ("go --agent mock --each repos/* --tasks t", "not both"),
        ("go --agent mock --tasks missing", "cannot read"),
        ("go --agent mock --tasks repos/x/a", "repos/x/a, line 1"),
        ("go --agent mock --retries 1", "no check"),
        ("go --agent mock --pass-env A", "--isolate"),
        ("go --agent mock --report missing/r.html", "--report: cannot write"),
        ("go --agent mock --junit repos", "--junit: cannot write"),
        ("go --agent mock --scheduler ''", "address is empty"),
        ("go --agent mock --session s", "No such option"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(
    declare, contenox, repos, starts, options, words
):
    declare([SAY])
    done = contenox("batch", *(word.strip("'") for word in options.split()), expect=2)
    assert words in done.stderr and not done.stdout and starts() == 0


def test_a_named_batch_runs_only_what_has_not_succeeded(
    declare, batch_json, contenox, repos, starts
):
    declare([does("grep -qv y a && echo new > a || true"), SAY])
    options = ["--agent", "mock", "--each", "repos/*", "--name", "n", *CHECK]
    earlier = batch_json(*options, expect=1)
    declare(writes("new"))
    later = batch_json(*options)
    assert starts() == 4 and [later[0], later[2]] == [earlier[0], earlier[2]]
    assert all(job["changes"]["applied"] for job in batch_json(*options, "--apply"))
    batch_json(*options, "--apply", "--attempts", "2")
    assert starts() == 4
    declare(writes("newer"))
    assert "do not count" in contenox("batch", "another prompt", *options).stderr
    assert starts() == 7


def test_pruning_spares_a_named_batch(declare, batch_json, run_json, contenox, repo, monkeypatch):
    declare([SAY])
    monkeypatch.setenv("CONTENOX_HISTORY_BYTES", "0")
    monkeypatch.setattr("agenthost.history.history.UNNAMED_BATCH_SECONDS", 0)
    [named], _ = batch_json("--agent", "mock", "--name", "n"), batch_json("--agent", "mock")
    last = run_json()
    assert [job.id for job in agenthost.list_jobs()] == [last["job_id"], named["job_id"]]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_batch_that_is_stopped_leaves_nothing_and_goes_on_later(
    declare, shell, contenox, batch_json, repos, processes, starts, tmp_path, number, code
):
    declare([does(f"grep -q x a || {{ touch {tmp_path}/hangs; sleep 600; }}"), SAY])
    options = ["--agent", "mock", "--each", "repos/*", "--name", "n", "--parallel", "1"]
    with shell.popen(["contenox", "batch", "go", "--json", "--no-stdin", *options]) as running:
        wait_until((tmp_path / "hangs").exists)
        assert "is running" in contenox("batch", "go", *options, expect=2).stderr
        running.send_signal(number)
        printed, _ = running.communicate()
    assert running.returncode == code
    processes.assert_none_left(20 * (number == signal.SIGKILL))
    if number == signal.SIGINT:
        assert kinds(json.loads(printed)["jobs"]) == [None, "interrupted", "interrupted"]
    declare([SAY])
    assert kinds(batch_json(*options)) == [None] * 3 and starts() == 4


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts, self._class = set(), set(), [], None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links |= {value for name, value in attrs if name in ("href", "src")}
        self._class = dict(attrs).get("class")

    def handle_data(self, data):
        self.texts.append((self._class, data))


def test_the_reports_keep_an_agents_text_as_text(declare, contenox, repo, tmp_path):
    markup = "<script>x</script><img src=y>{{ 7 * 7 }}"
    declare([does(f"echo '{markup}' > a"), {"say": f"{markup}\x1b\u202e\uffff"}], name="good")
    declare([{"error": {"code": 1, "message": f"{markup}\x00\uffff"}}], name="bad")
    (tasks := tmp_path / "tasks").write_text(json.dumps({"id": markup}))
    html, xml = tmp_path / "report.html", tmp_path / "report.xml"
    options = ["--tasks", tasks, "--verify", "cat a", "--report", html, "--junit", xml]
    contenox("batch", "go", "--agent", "good,bad", *options)
    page = Page(html.read_text())
    assert page.tags.isdisjoint({"script", "img", "link"}) and page.links == {"#job-1", "#job-2"}
    assert {("added", f"+{markup}"), ("removed", "-old"), ("file", "--- a/a")} <= set(page.texts)
    assert (None, f"{markup}\\x1b\\u202e\uffff") in page.texts
    suites = ElementTree.parse(xml).getroot()
    assert (suites.get("tests"), suites.get("errors")) == ("2", "1")
    assert [suite.get("name") for suite in suites] == ["good", "bad"]
    assert markup in suites.find("*/testcase/error").get("message")


def test_from_python(declare, repos):
    declare(writes("new"))
    tasks, seen = [Task("x", cwd=repos[0]), Task("y", cwd=repos[1], verify="false")], []

    def on_cell(cell):
        seen.append((cell.task, cell.state))

    options = {"allow": "edit", "apply": True, "parallel": 1, "on_cell": on_cell}
    result = agenthost.batch_sync("mock", "go", tasks=tasks, **options)
    assert seen == [("x", "running"), ("x", "passed"), ("y", "running"), ("y", "failed")]
    good, bad = result.cells
    assert not result.ok and good.applied and bad.error.kind == "verify_failed"
    assert good.result().text == "Done." and good.result().changes.files[0].path == "a"
    assert result.as_json()["jobs"][1]["verify"]["exit_code"] == 1
    agenthost.find_job(good.job_id).remove()
    assert good.result().ok and good.result().job_id == good.job_id
    with pytest.raises(BadRequest, match="task 2: the id 'x' is used twice"):
        agenthost.batch_sync("mock", "go", tasks=[tasks[0], tasks[0]])
    with pytest.raises(TypeError, match="session"):
        agenthost.batch_sync("mock", "go", session="s")


@pytest.mark.anyio
async def test_a_program_cancels_its_batch(declare, repo, processes):
    declare([SAY], name="quick")
    declare([HANG], name="slow")
    with anyio.CancelScope() as scope:
        await agenthost.batch(
            ["slow", "quick"], "go", cwd=repo, on_cell=lambda c: c.ok and scope.cancel()
        )
    assert scope.cancelled_caught and not processes.running()
    assert all(job.state == "done" for job in agenthost.list_jobs())
