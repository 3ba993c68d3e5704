"""One streamed request to a model. Any bad ending raises `TaskFailed` or `TurnStopped`."""

import os
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio
import anyio.to_thread
from pydantic_ai import messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import ModelRateLimitError, ModelUnavailableError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model

from contenoxcli.chains.errors import TaskFailed, TurnStopped
from contenoxcli.chains.interface import Prompt
from contenoxcli.chains.spec import MODEL_VARIABLE, Task
from libacp.masking import mask_text, mask_values

_RETRY_SECONDS = 1
_CUT = (None, "error", "abort", "aborted", "cancelled", "failed", "incomplete", "in_progress")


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
        raise TaskFailed(f"cannot use the model {name!r}: {_explain(error)}") from error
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
    show: Callable[[messages.ModelResponseStreamEvent], Awaitable[None]] | None = None,
) -> messages.ModelResponse:
    """The model's whole response, shown as it arrives."""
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
                if show:
                    await show(event)
    except Exception as error:  # Each provider's SDK lets a few errors of its own through.
        raise TaskFailed(f"the model {model.model_name} failed: {_explain(error)}") from error
    response = stream.get()
    if response.finish_reason == "length":
        raise TurnStopped("max_tokens")
    if response.finish_reason == "content_filter":
        raise TurnStopped("refusal")
    # pydantic-ai gives None for a finish reason that it does not know. Local servers report a
    # complete answer with such reasons, `eos_token` for one, so only those in `_CUT` fail.
    raw_reason = (response.provider_details or {}).get("finish_reason")
    cut = response.finish_reason is None and raw_reason in _CUT
    if response.finish_reason == "error" or cut:
        raise TaskFailed(f"the model {model.model_name} broke off before it finished")
    for part in response.parts:
        if isinstance(part, messages.TextPart | messages.ThinkingPart):
            part.content = mended(part.content)
        elif isinstance(part, messages.ToolCallPart) and isinstance(part.args, str):
            part.args = mended(part.args)
    return response


def mended(text: str) -> str:
    """Replace lone surrogates with U+FFFD.

    A server may split an emoji between two chunks, and half of one cannot be encoded as UTF-8.
    """
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _explain(error: Exception) -> str:
    """The error's text with secrets masked, since some servers quote a key that they refuse."""
    return mask_text(mask_values(str(error) or type(error).__name__)[:2000])
