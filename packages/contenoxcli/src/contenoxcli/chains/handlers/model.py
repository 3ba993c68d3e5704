"""One streamed request to a model, with every way it can end turned into ours."""

import os
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio
import anyio.to_thread
from pydantic_ai import messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelRateLimitError, ModelUnavailableError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model

from contenoxcli.chains.errors import TaskFailed, TurnStopped
from contenoxcli.chains.port import Prompt
from contenoxcli.chains.spec import MODEL_VARIABLE, Task
from contenoxcli.chains.step import Step

_RETRY_SECONDS = 1


@asynccontextmanager
async def open_model(task: Task) -> AsyncIterator[Model]:
    name = task.execute_config.model or os.environ.get(MODEL_VARIABLE)
    if not name:
        raise TaskFailed(
            f"no model is set; set {MODEL_VARIABLE} or execute_config.model to PROVIDER:MODEL"
        )
    try:
        # In a thread, because this imports the provider's large SDK.
        model = await anyio.to_thread.run_sync(infer_model, name, abandon_on_cancel=True)
    except Exception as error:
        raise TaskFailed(f"cannot use the model {name!r}: {error}") from error
    await model.__aenter__()
    try:
        yield model
    finally:
        with anyio.move_on_after(0.5, shield=True):
            await model.__aexit__(None, None, None)


def user_part(prompt: Prompt) -> messages.UserPromptPart:
    files = [
        messages.BinaryContent(b64decode(attachment.base64), media_type=attachment.media_type)
        for attachment in prompt.attachments
    ]
    return messages.UserPromptPart([prompt.text, *files] if files else prompt.text)


async def ask(
    model: Model,
    history: list[messages.ModelMessage],
    parameters: ModelRequestParameters,
    audience: Step | None,
) -> messages.ModelResponse:
    """The model's whole response, shown to the audience as it arrives."""
    try:
        async with AsyncExitStack() as stack:
            request = partial(
                model_request_stream, model, history, model_request_parameters=parameters
            )
            try:
                stream = await stack.enter_async_context(request())
            except (ModelRateLimitError, ModelUnavailableError):
                # Some providers' SDKs have retried by now, and others never do.
                await anyio.sleep(_RETRY_SECONDS)
                stream = await stack.enter_async_context(request())
            async for event in stream:
                if audience:
                    await _show(event, audience)
    except Exception as error:  # Each provider's SDK lets a few errors of its own through.
        raise TaskFailed(_explain(model, error)) from error
    response = stream.get()
    if response.finish_reason == "length":
        raise TurnStopped("max_tokens")
    if response.finish_reason == "content_filter":
        raise TurnStopped("refusal")
    if response.finish_reason in (None, "error"):
        raise TaskFailed(f"the model {model.model_name} broke off before it finished")
    return response


async def _show(event: messages.ModelResponseStreamEvent, step: Step) -> None:
    match event:
        case (
            messages.PartStartEvent(part=messages.TextPart(content=text))
            | messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text))
        ):
            step.output.add(text)
            await step.port.say(text)
        case (
            messages.PartStartEvent(part=messages.ThinkingPart(content=thought))
            | messages.PartDeltaEvent(delta=messages.ThinkingPartDelta(content_delta=thought))
        ):
            await step.port.think(thought or "")


def _explain(model: Model, error: Exception) -> str:
    text = str(error) or type(error).__name__
    # Some servers quote the key that they reject.
    for name, value in os.environ.items():
        if name.endswith("_API_KEY") and len(value) >= 8:
            text = text.replace(value, "***")
    return f"the model {model.model_name} failed: {text[:2000]}"
