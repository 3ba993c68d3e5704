"""Whole jobs with no agent's process: a fake agent speaks ACP over a stream in memory."""

import os
import shutil
import subprocess
from contextlib import asynccontextmanager

import anyio
import pytest

import libacp
from agenthost import run_sync
from agenthost.launch.running import RunningAgent
from agenthost.sandbox import bubblewrap
from agenthost.session import connecting
from agentregistry import AgentConfig, Registry
from libacp import schema as s


class Script:
    """What the fake agent does, and what it has been given.

    Each turn is a list of steps, and the last turn repeats. A step is a shell line, which runs in
    the session's folder, or a dict with one of the keys that `FakeAgent.prompt` knows.
    """

    def __init__(self):
        self.turns, self.at_exit = [[]], "true"
        self.launches, self.prompts, self.folders = [], [], []

    def does(self, *turns):
        self.turns = [[turn] if isinstance(turn, str) else turn for turn in turns]


class FakeAgent(libacp.Agent):
    capabilities = s.AgentCapabilities(load_session=True)

    def __init__(self, script, launch, client):
        self._script, self._launch, self._client = script, launch, client
        self._turns, self._id = list(script.turns), "one"

    async def new_session(self, request):
        self._open(request.cwd)
        return s.NewSessionResponse(session_id=self._id)

    async def load_session(self, request):
        self._id = request.session_id
        self._open(request.cwd)
        return s.LoadSessionResponse()

    async def prompt(self, request):
        self._script.prompts.append(request.prompt[0].text)
        steps = self._turns.pop(0) if len(self._turns) > 1 else self._turns[0]
        answer = {"stopReason": "end_turn"}
        for step in steps:
            match step:
                case str(line):
                    self.sh(line)
                case {"update": update}:
                    await self._update(update)
                case {"ask": call}:
                    await self._ask(call)
                case {"write": path}:
                    file = {"path": f"{self._cwd}/{path}", "content": "new", "sessionId": self._id}
                    await self._client.conn.request("fs/write_text_file", file)
                case {"answer": more}:
                    answer |= more
                case {"wait_for": "cancel"}:
                    await anyio.sleep_forever()
        if {"silent": True} not in steps:
            said = next((step["say"] for step in steps if "say" in dict_in(step)), "Done.")
            content = {"type": "text", "text": said}
            await self._update({"sessionUpdate": "agent_message_chunk", "content": content})
        return libacp.decode(s.PromptResponse, answer)

    def sh(self, line):
        subprocess.run(["sh", "-ec", line], cwd=self._files, check=True, stdout=subprocess.DEVNULL)

    def _open(self, cwd):
        self._script.folders.append(cwd)
        self._cwd = self._files = cwd
        # No sandbox shows an isolated copy at the folder's path here, so go to the copy itself.
        if (view := self._launch.site.view) and view.copy:
            self._files = cwd.replace(*map(str, view.copy), 1)

    async def _update(self, update):
        await self._client.conn.notify("session/update", {"sessionId": self._id, "update": update})

    async def _ask(self, call):
        call = {"toolCallId": "c", "title": "Try", **call}
        call["locations"] = [{"path": f"{self._cwd}/{path}"} for path in call.get("locations", ())]
        kinds = ("allow_once", "reject_once")
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        await self._update({"sessionUpdate": "tool_call", **call})
        asked = {"sessionId": self._id, "toolCall": call, "options": options}
        await self._client.conn.request("session/request_permission", asked)


def dict_in(step):
    return step if isinstance(step, dict) else {}


@pytest.fixture
def state(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CONTENOX_", "GIT_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("CONTENOX_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def agent(state, monkeypatch):
    """Declares the agent `fake`, and gives its `Script`."""
    script = Script()

    @asynccontextmanager
    async def start_agent(launch):
        script.launches.append(launch)
        (ours, theirs), agents = libacp.memory_pair(), []

        def make(client):
            agents.append(FakeAgent(script, launch, client))
            return agents[0]

        async with libacp.background_tasks() as tasks:
            tasks.start_soon(libacp.serve, theirs, make)
            yield RunningAgent(launch, ours)
        if script.at_exit != "true":
            agents[0].sh(script.at_exit)

    monkeypatch.setattr(connecting, "start_agent", start_agent)
    monkeypatch.setattr(bubblewrap, "find_bubblewrap", lambda **_: "bwrap")
    with Registry.open() as registry:
        registry.agents.create("fake", AgentConfig(command="fake", profile={}))
    return script


@pytest.fixture
def folder(tmp_path, state, monkeypatch):
    """The working folder, which is no repository."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def sh(folder):
    """Runs a line as the user, and gives its stdout."""
    return lambda line: subprocess.check_output(["sh", "-ec", line], cwd=folder, text=True)


@pytest.fixture(scope="session")
def first_commit(tmp_path_factory):
    """The repository of which each test gets a copy. It has none of git's sample hooks."""
    line = (
        "echo old > a; mkdir app; echo b > app/b; echo built > .gitignore;"
        "git init -q; rm -f .git/hooks/*; git add -A; git -c maintenance.auto=false"
        " -c user.name=A -c user.email=a@example.com commit -qm start"
    )
    folder = tmp_path_factory.mktemp("first-commit")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(["sh", "-ec", line], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def repo(folder, first_commit):
    """Makes the working folder a repository, with a file `a` that says `old`."""
    return shutil.copytree(first_commit, folder, dirs_exist_ok=True)


@pytest.fixture
def run(agent, folder):
    """Runs a job of the fake agent, and asserts the kind of its error."""

    def run(prompt="go", *, fails=None, **options):
        result = run_sync("fake", prompt, **options)
        assert (result.error and result.error.kind) == fails, result.error
        return result

    return run


@pytest.fixture
def changed(run):
    """Like `run`, but gives the paths in the job's patch."""
    return lambda **options: [file.path for file in run(**options).changes.files]
