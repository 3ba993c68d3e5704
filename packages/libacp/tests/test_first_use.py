"""What is created on first use. Each test needs a Python that has used nothing yet."""

import json
import pickle
import subprocess
import sys

from libacp import encode
from libacp import schema as s

CREATED = """
from libacp.wire.model import Model

def created(base=Model):
    return [each for child in base.__subclasses__() for each in (child, *created(child))]
"""


def output_of(program, stdin=b""):
    command = [sys.executable, "-W", "error", "-c", f"import json, sys\n{program}"]
    ran = subprocess.run(command, input=stdin, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    return json.loads(ran.stdout)


def test_a_process_can_be_started_before_pydantic_is_loaded():
    program = "import libacp.acpexec, libacp.toolkit; print(json.dumps(list(sys.modules)))"
    assert [name for name in output_of(program) if "pydantic" in name] == []


def test_importing_creates_no_class_and_a_turn_only_those_that_it_sends():
    program = """
import anyio, libacp.recording, libacp.report.toolkit
from libacp import *
from libacp import schema as s
at_import = created()

class Echo(Agent):
    def __init__(self, client):
        self.client = client

    async def new_session(self, request):
        return s.NewSessionResponse(session_id="s")

    async def prompt(self, request):
        chunk = s.AgentMessageChunk(content=request.prompt[0])
        await self.client.session_update(s.SessionNotification(session_id="s", update=chunk))
        return s.PromptResponse(stop_reason="end_turn")

async def turn():
    ours, theirs = memory_pair()
    async with background_tasks() as tasks, connect(ours, UnimplementedClient()) as agent:
        tasks.start_soon(serve, theirs, Echo)
        await agent.initialize(s.ClientCapabilities())
        await agent.new_session(s.NewSessionRequest(cwd="/", mcp_servers=[]))
        await agent.prompt(s.PromptRequest(session_id="s", prompt=[s.TextContent(text="hi")]))

anyio.run(turn)
print(json.dumps([[each.__name__ for each in classes] for classes in (at_import, created())]))
"""
    at_import, after_a_turn = output_of(CREATED + program)
    assert at_import == []
    assert set(after_a_turn) == {
        *("InitializeRequest", "ClientCapabilities", "FileSystemCapabilities", "AuthCapabilities"),
        *("InitializeResponse", "AgentCapabilities", "PromptCapabilities", "McpCapabilities"),
        *("SessionCapabilities", "AgentAuthCapabilities"),
        *("NewSessionRequest", "NewSessionResponse", "PromptRequest", "PromptResponse"),
        *("SessionNotification", "AgentMessageChunk", "ContentChunk", "TextContent"),
    }


def test_a_value_from_a_pickle_can_be_matched_shown_and_sent():
    block = s.TextContent(text="hi", annotations=s.Annotations(priority=1.0))
    sent = s.SessionNotification(session_id="s", update=s.AgentMessageChunk(content=block))
    program = """
import pickle, libacp
sent = pickle.load(sys.stdin.buffer)
from libacp.schema import ContentChunk, TextContent
match sent.update:
    case ContentChunk(content=TextContent(text=text)):
        print(json.dumps([text, repr(sent), repr(TextContent), libacp.encode(sent)]))
"""
    shown = ["hi", repr(sent), "<class 'libacp.schema.TextContent'>", encode(sent)]
    assert output_of(program, pickle.dumps(sent)) == shown


def test_threads_that_start_together_get_the_same_classes():
    program = """
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from libacp import decode, encode, schema as s

sys.setswitchinterval(1e-6)
together = Barrier(4)
sent = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hi"}}

def use(_):
    together.wait()
    chunk = decode(s.SessionUpdate, sent)
    assert encode(chunk) == sent and chunk.content == s.TextContent(text="hi")
    return type(chunk), type(chunk.content), *(getattr(s, name) for name in s.__all__)

with ThreadPoolExecutor(4) as pool:
    views = set(pool.map(use, range(4)))
names = [each.__name__ for each in created()]
print(json.dumps([len(views), len(names) - len(set(names))]))
"""
    assert output_of(CREATED + program) == [1, 0]


def test_threads_that_need_one_validator_build_it_once():
    """Before 2.14, pydantic lets each build it, and take away what another has just built."""
    program = """
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from libacp import schema as s

sys.setswitchinterval(1e-6)
together = Barrier(4)
models = [s.SessionNotification, s.InitializeResponse, s.NewSessionRequest, s.ToolCall]

def build(model):
    together.wait()
    return bool(model.model_rebuild())

with ThreadPoolExecutor(4) as pool:
    print(json.dumps([sum(pool.map(build, [model] * 4)) for model in models]))
"""
    assert output_of(program) == [1, 1, 1, 1]


def test_a_thread_can_create_a_class_while_another_waits_to_build_a_validator():
    """Building a validator creates classes. A lock of ours around that wait would be a deadlock."""
    program = """
import faulthandler
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from pydantic import BaseModel
from libacp import schema as s

faulthandler.dump_traceback_later(30, exit=True)
building, waiting = Event(), Event()

class NamesANewClass:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, build):
        building.set()
        waiting.wait()
        return build.generate_schema(s.Plan)

class First(BaseModel, defer_build=True):
    plan: NamesANewClass

class Second(s.TextContent):
    @classmethod
    def model_rebuild(cls, **options):
        waiting.set()
        return super().model_rebuild(**options)

with ThreadPoolExecutor(1) as pool:
    first = pool.submit(First, plan={"entries": []})
    building.wait()
    print(json.dumps([Second(text="hi").text, first.result().plan.entries]))
"""
    assert output_of(program) == ["hi", []]
