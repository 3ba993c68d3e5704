"""What each handler does. It returns the task's output, or raises TaskFailed."""

from collections.abc import Awaitable, Callable, Mapping

from contenoxcli.chains.errors import TaskFailed
from contenoxcli.chains.extras import import_extra
from contenoxcli.chains.interface import Prompt
from contenoxcli.chains.spec import Handler
from contenoxcli.chains.step import Step


async def _noop(step: Step) -> str:
    return await step.input()


async def _raise_error(step: Step) -> str:
    await step.io.say(await step.render(step.task.print))
    raise TaskFailed(await step.input() or step.task.title)


async def _command(step: Step) -> str:
    await step.io.workspace.run_program(step.argv, step.output)
    return str(step.output)


async def _agent(step: Step) -> str:
    prompt = await step.prompt()
    if instruction := await step.instruction():
        prompt = Prompt(f"{instruction}\n\n{prompt.text}", prompt.attachments)
    step.io.new_paragraph()
    await step.io.delegate(step.task.execute_config.agent, prompt, step.output)
    return str(step.output)


async def _chat_completion(step: Step) -> str:
    await import_extra("contenoxcli.chains.handlers.chat")
    from contenoxcli.chains.handlers.chat import chat_completion

    return await chat_completion(step)


async def _route(step: Step) -> str:
    await import_extra("contenoxcli.chains.handlers.route")
    from contenoxcli.chains.handlers.route import route

    return await route(step)


HANDLERS: Mapping[Handler, Callable[[Step], Awaitable[str]]] = {
    "noop": _noop,
    "raise_error": _raise_error,
    "chat_completion": _chat_completion,
    "route": _route,
    "agent": _agent,
    "command": _command,
}
