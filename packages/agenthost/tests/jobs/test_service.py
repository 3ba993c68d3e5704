"""What a service needs of a job: its id at once, typed records, and a clean end when cancelled."""

import asyncio
import threading

import anyio
import pytest

import agenthost
from agenthost import JobStarted, SessionOpened, Updated, Verified, find_job, list_jobs
from agenthost.history.history import History


def test_the_first_event_has_the_id_of_a_job_that_can_be_found(run):
    seen = []
    result = run(on_event=lambda event: seen or seen.append((event, find_job(event.job_id).state)))
    assert seen == [(JobStarted(result.job_id), "running")]


def test_a_saved_job_gives_typed_values(agent, repo, run):
    agent.does("echo new > a")
    result = run(copy=True, allow="edit", verify=["grep -q new a"])
    job = find_job(result.job_id)
    assert (job.verdict, job.result().as_json()) == ("verified", result.as_json())
    assert list(map(type, job.replay())) == [JobStarted, SessionOpened, Updated, Verified]


def test_a_job_is_followed_while_it_runs(agent, folder):
    agent.does([{"ask": {"kind": "edit"}}])

    async def main():
        followed, approved = [], anyio.Event()

        async def follow(job):
            async for event in job.follow():
                followed.append(event.type)
                if isinstance(event, Updated) and event.tool_call:
                    with pytest.raises(agenthost.BadRequest, match="still running"):
                        job.result()
                    approved.set()

        async def ask(question):
            tasks.start_soon(follow, find_job("last"))
            await approved.wait()
            return True

        async with anyio.create_task_group() as tasks:
            await agenthost.run("fake", "go", ask=ask)
        return followed

    assert anyio.run(main) == ["job", "session", "update", "permission", "update"]


@pytest.mark.parametrize("callback", ["on_event", "ask", "elicit"])
def test_a_detached_job_refuses_a_callback_that_it_could_not_call(run, callback):
    assert "follow()" in run(detach=True, fails="usage", **{callback: print}).error.message


def test_the_patch_of_a_failed_job_is_applied_with_a_warning(agent, repo, run, caplog):
    agent.does("echo new > a")
    result = run(copy=True, allow="edit", verify="false", fails="verify_failed")
    assert find_job(result.job_id).apply()
    assert caplog.messages[-1] == "that is the patch of a job that did not succeed: verify_failed"


def test_asyncios_cancel_while_the_record_is_written_interrupts_the_job(agent, folder, monkeypatch):
    writing, cancelled, add = threading.Event(), threading.Event(), History.add

    def slow_add(*arguments, **keywords):
        added = add(*arguments, **keywords)
        writing.set()
        cancelled.wait()
        return added

    async def main():
        task = asyncio.create_task(agenthost.run("fake", "go"))
        await asyncio.to_thread(writing.wait)
        task.cancel()
        asyncio.get_running_loop().call_later(0.05, cancelled.set)
        with pytest.raises(asyncio.CancelledError):
            await task

    monkeypatch.setattr(History, "add", slow_add)
    asyncio.run(main())
    assert [(job.state, job.result().error.kind) for job in list_jobs()] == [
        ("done", "interrupted")
    ]
