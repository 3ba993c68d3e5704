import anyio
import pytest

from contenoxcli.chains.checker import check
from contenoxcli.chains.engine import run_chain
from contenoxcli.chains.errors import ChainError
from contenoxcli.chains.interface import Prompt

pytestmark = pytest.mark.anyio


class Audience:
    """The part of the port that tasks without a model or a command use."""

    def __init__(self):
        self.reply = ""
        self.plans = []
        self.calls = []

    async def say(self, text):
        self.reply += text

    async def show_plan(self, entries):
        self.plans.append(entries)

    async def begin(self, action):
        self.calls.append(action.title)
        return True

    async def finish(self, action, output, *, failed=False):
        pass

    def new_paragraph(self):
        pass

    async def delegate(self, agent, prompt, output):
        if agent == "slow":
            await anyio.sleep_forever()


def task(name, *branches, handler="noop", on_failure=None, **fields):
    keys = ("goto", "operator", "when")
    listed = [{"operator": "default", **dict(zip(keys, b, strict=False))} for b in branches]
    transition = {"branches": listed, "on_failure": on_failure}
    return {"id": name, "handler": handler, "transition": transition, **fields}


async def run(*tasks, prompt="hi"):
    audience = Audience()
    await run_chain(check({"id": "c", "tasks": list(tasks)}, "c.json"), Prompt(prompt), audience)
    return audience


@pytest.mark.parametrize(
    ("operator", "when", "match", "mismatch"),
    [
        ("equals", "ok", "ok\n", "okay"),
        ("contains", "ok", "took", "OK"),
        ("starts_with", "ok", " okay", "took"),
        ("ends_with", "ok", "took\n", "okay"),
    ],
)
async def test_text_operators(operator, when, match, mismatch):
    tasks = [
        task("a", ["yes", operator, when], ["no"]),
        task("yes", print="yes"),
        task("no", print="no"),
    ]
    assert (await run(*tasks, prompt=match)).reply == "yes"
    assert (await run(*tasks, prompt=mismatch)).reply == "no"


async def test_a_loop_ends_once_its_edge_was_traversed_often_enough():
    work = task("work", ["count"], prompt_template="{{ work }}x", print="{{ work }} ")
    count = task("count", ["end", "edge_traversed_at_least", 3], ["work"])
    assert (await run(work, count)).reply == "x xx xxx "


async def test_output_is_passed_on_and_stays_data():
    first = task("a", ["b"], prompt_template="<{{ input }}>")
    reply = (await run(first, task("b", print="{{ b }}{{ input }}"), prompt="{{ 1+1 }}")).reply
    assert reply == "<{{ 1+1 }}>{{ 1+1 }}"


async def test_on_failure_gets_the_failed_tasks_output():
    failing = task("a", handler="raise_error", prompt_template="no {{ input }}", on_failure="b")
    assert (await run(failing, task("b", print="{{ a }}/{{ b }}"))).reply == "no hi/no hi"


async def test_a_timeout_is_a_failure():
    slow = task(
        "a", handler="agent", execute_config={"agent": "slow"}, timeout="1ms", on_failure="b"
    )
    assert (await run(slow, task("b", print="{{ a }}"))).reply == "timed out after 0.001 s"


async def test_the_plan_shows_what_is_done_and_what_is_ahead():
    plans = (await run(task("a", ["b"], description="First"), task("b"))).plans
    assert plans == [
        [("First", "in_progress"), ("b", "pending")],
        [("First", "completed"), ("b", "in_progress")],
        [("First", "completed"), ("b", "completed")],
    ]


async def test_only_steps_that_do_work_are_calls_and_a_lone_task_shows_no_progress():
    work = {"handler": "agent", "execute_config": {"agent": "x"}}
    assert (await run(task("a", ["b"]), task("b", **work))).calls == ["b"]
    lone = await run(task("b", **work))
    assert lone.calls == lone.plans == []


@pytest.mark.parametrize(
    ("only_task", "expected"),
    [
        (task("a", handler="raise_error", prompt_template="boom"), "boom"),
        (task("a", ["a"]), "stopped at the limit of 100 steps"),
        (task("a", handler="raise_error", on_failure="a"), "stopped at the limit of 100 steps"),
        (task("a", ["end", "equals", "x"]), "no branch matches its output 'hi'"),
        (task("a", print="{{ input.__class__ }}"), "a template failed: .*unsafe"),
        (task("a", print="{{ 1 // 0 }}"), "a template failed: .*zero"),
        (task("a", print="{{ input * 9999999999 }}"), "a template failed: the result is longer"),
        (task("a", ["a"], prompt_template="x{{ a }}{{ a }}"), "a template failed: the result is"),
        (
            task("a", handler="command", execute_config={"argv": ["{{ 9 ** 9 }}"]}),
            r"a template failed: the \*\* operator",
        ),
    ],
)
async def test_an_error_names_the_chain_and_the_task(only_task, expected):
    with pytest.raises(ChainError, match=f"^chain 'c', task 'a': {expected}"):
        await run(only_task)
