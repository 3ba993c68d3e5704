"""`chat_completion`: a model's turn with its tool loop. Each task keeps its own messages."""

from functools import partial

from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestParameters

from contenoxcli.chains.errors import TaskFailed, TurnStopped
from contenoxcli.chains.handlers.model import ask, mended, open_model, user_part
from contenoxcli.chains.handlers.tools import Toolbox
from contenoxcli.chains.interface import TaskOutput
from contenoxcli.chains.step import Step

MAX_MODEL_REQUESTS = 50
_UNFINISHED = "The turn was interrupted before this call finished."


async def chat_completion(step: Step) -> str:
    io = step.io
    toolbox = await Toolbox.open(step.task.execute_config.tools, io)
    parameters = ModelRequestParameters(function_tools=toolbox.definitions)
    instructions = await step.instruction() or None
    if toolbox.definitions:
        instructions = f"{instructions or ''}\nThe working folder is {io.workspace.cwd}".lstrip()
    history = _recall(step)
    # Messages are saved only up to the model's last answer. Otherwise a prompt that makes the
    # request fail would be sent again in every later turn.
    answered = earlier = len(history)
    said = TaskOutput()
    history.append(ModelRequest([user_part(await step.prompt())], instructions=instructions))
    try:
        async with open_model(step.task) as model:
            for _ in range(MAX_MODEL_REQUESTS):
                io.new_paragraph()
                response = await ask(model, history, parameters, partial(_show, step, said))
                history.append(response)
                said = TaskOutput()
                # Providers refuse a history in which a tool call has no result. Give each call a
                # placeholder now, in case the turn is interrupted before it finishes.
                results = [_result(call, _UNFINISHED) for call in response.tool_calls]
                if results:
                    history.append(ModelRequest(results, instructions=instructions))
                answered = len(history)
                if response.usage.total_tokens:
                    await io.show_usage(response.usage.total_tokens, model.context_window or 0)
                if not results:
                    return response.text or ""
                for index, call in enumerate(response.tool_calls):
                    results[index] = _result(call, await toolbox.call(call))
        raise TurnStopped("max_turn_requests")
    except TurnStopped as stop:
        # ACP spec, "Prompt Turn": a refused prompt is not included in the next one.
        if stop.reason == "refusal":
            answered, said = earlier, TaskOutput()
        raise
    finally:
        # Keep an answer that was cut off, since the user has read it and may say "go on".
        kept = (
            [*history, ModelResponse([TextPart(str(said))])]
            if str(said).strip()
            else history[:answered]
        )
        io.conversations[step.task.id] = ModelMessagesTypeAdapter.dump_python(kept, mode="json")


async def _show(step: Step, said: TaskOutput, event: ModelResponseStreamEvent) -> None:
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            text = mended(text)
            said.add(text)
            step.output.add(text)
            await step.io.say(text)
        case (
            PartStartEvent(part=ThinkingPart(content=thought))
            | PartDeltaEvent(delta=ThinkingPartDelta(content_delta=thought))
        ):
            await step.io.think(mended(thought or ""))


def _result(call: ToolCallPart, text: str) -> ToolReturnPart:
    return ToolReturnPart(call.tool_name, text, call.tool_call_id)


def _recall(step: Step) -> list[ModelMessage]:
    try:
        return ModelMessagesTypeAdapter.validate_python(step.io.conversations.get(step.task.id, []))
    except ValidationError as error:
        raise TaskFailed("its saved conversation cannot be read; start a new session") from error
