"""A client of `contenox acp` on plain JSON, so that none of our leniency can hide a fault."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import Any

from .shell import DEADLINE_SECONDS, Shell
from .wire import SCHEMA_PATH, Frame, violations

PERMISSION = "session/request_permission"
# Takes a request's params and gives its result, or None to leave it unanswered.
Callback = Callable[[Frame], Frame | None]


def choose(kind: str) -> Callback:
    """Answers each permission request with the option of one kind."""

    def answer(params: Frame) -> Frame:
        chosen = next(option for option in params["options"] if option["kind"] == kind)
        return {"outcome": {"outcome": "selected", "optionId": chosen["optionId"]}}

    return answer


class Editor:
    """`received` holds the agent's frames since the last `prompt` or `call` began."""

    def __init__(self, process: Popen[str], cwd: Path) -> None:
        self.process = process
        self.cwd = cwd
        self.session = ""
        self.callbacks: dict[str, Callback] = {PERMISSION: choose("allow_once")}
        self.received: list[Frame] = []
        self.lines: list[tuple[str, bytes]] = []
        self._ids = count(1)

    def send(self, **frame: Any) -> None:
        assert self.process.stdin
        line = json.dumps({"jsonrpc": "2.0", **frame})
        self.lines.append(("client", line.encode()))
        print(line, file=self.process.stdin, flush=True)

    def start(self, method: str, **params: Any) -> int:
        self.send(id=(request := next(self._ids)), method=method, params=params)
        return request

    def until(self, wanted: Callable[[Frame], object]) -> Frame:
        """Serve the agent's requests until it has sent a wanted frame."""
        assert self.process.stdout
        found = next(filter(wanted, self.received), None)
        while found is None:
            line = self.process.stdout.readline()
            assert line, "the agent closed its output"
            self.lines.append(("agent", line.encode()))
            self.received.append(frame := json.loads(line))
            if "method" in frame and "id" in frame:
                self._serve(frame)
            found = frame if wanted(frame) else None
        return found

    def _serve(self, request: Frame) -> None:
        if (result := self.callbacks[request["method"]](request["params"])) is not None:
            self.send(id=request["id"], result=result)

    def until_said(self, text: str) -> None:
        self.until(lambda _: text in self.reply)

    def answer_to(self, request: int) -> Any:
        """The result, or else the error."""
        frame = self.until(lambda frame: "method" not in frame and frame["id"] == request)
        return frame.get("result", frame.get("error"))

    def call(self, method: str, **params: Any) -> Any:
        self.received = []
        return self.answer_to(self.start(method, **params))

    def new_session(self, **params: Any) -> str:
        answer = self.call("session/new", **{"cwd": str(self.cwd), "mcpServers": [], **params})
        self.session = str(answer["sessionId"])
        return self.session

    def reopen(self, method: str, session: str) -> Any:
        self.session = session
        return self.call(method, sessionId=session, cwd=str(self.cwd), mcpServers=[])

    def start_prompt(self, text: str, *more: Frame) -> int:
        self.received = []
        blocks = [{"type": "text", "text": text}, *more]
        return self.start("session/prompt", sessionId=self.session, prompt=blocks)

    def prompt(self, text: str, *more: Frame) -> str:
        """The stop reason, or else the error's message."""
        return self.outcome(self.start_prompt(text, *more))

    def outcome(self, request: int) -> str:
        answer = self.answer_to(request)
        return str(answer.get("stopReason") or answer["message"])

    def cancel(self, request: int) -> str:
        self.send(method="session/cancel", params={"sessionId": self.session})
        return self.outcome(request)

    def asked(self, method: str) -> list[Frame]:
        return [frame["params"] for frame in self.received if frame.get("method") == method]

    def updates(self, *kinds: str) -> list[Frame]:
        updates = (params["update"] for params in self.asked("session/update"))
        return [update for update in updates if update["sessionUpdate"] in kinds]

    @property
    def reply(self) -> str:
        return "".join(u["content"]["text"] for u in self.updates("agent_message_chunk"))

    @property
    def calls(self) -> list[tuple[str, str]]:
        """Each tool call's title and last status."""
        merged: dict[str, Frame] = {}
        for update in self.updates("tool_call", "tool_call_update"):
            merged.setdefault(update["toolCallId"], {}).update(update)
        return [(call["title"], call["status"]) for call in merged.values()]


@contextmanager
def open_editor(
    shell: Shell,
    chain: list[Frame] | Path | str,
    *options: str,
    can: Frame | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Editor]:
    """Serve a chain, or a list of tasks, with a session open. All its frames must be valid."""
    if isinstance(chain, list):
        tasks, chain = chain, shell.workspace.parent / "chain.json"
        chain.write_text(json.dumps({"id": "test", "tasks": tasks}))
    command = ["contenox", "acp", "--chain", str(chain), *options]
    with shell.popen(command, env=env, stderr=None) as process:
        editor = Editor(process, shell.workspace)
        try:
            editor.call("initialize", protocolVersion=1, clientCapabilities=can or {})
            editor.new_session()
            yield editor
            process.communicate(timeout=DEADLINE_SECONDS)
        finally:
            process.terminate()
    if SCHEMA_PATH.exists():
        assert not list(violations(editor.lines, "agent"))
