"""Converts between ACP's content blocks and a chain's `Prompt`, which is text and attachments."""

from base64 import b64decode
from collections.abc import Sequence

from contenoxcli.chains.interface import Attachment, Prompt
from libacp import RpcError
from libacp import schema as s


def read_prompt(blocks: Sequence[s.ContentBlock]) -> Prompt:
    pieces, attachments = [], []
    for block in blocks:
        match block:
            case s.TextContent():
                pieces.append(block.text)
            case s.ResourceLink():
                pieces.append(f"[{block.name}]({block.uri})")
            case s.EmbeddedResource(resource=s.TextResourceContents() as file):
                pieces.append(f'<resource uri="{file.uri}">\n{file.text}\n</resource>')
            case s.EmbeddedResource(resource=s.BlobResourceContents() as blob):
                pieces.append(f"[attachment]({blob.uri})")
                attachments.append(_attach(blob.mime_type or "application/octet-stream", blob.blob))
            case s.ImageContent():
                attachments.append(_attach(block.mime_type, block.data))
            case _:
                problem = f"A chain takes text, links, resources and images, not {block.type!r}"
                raise RpcError(s.ErrorCode.INVALID_PARAMS, problem)
    return Prompt("\n".join(pieces), attachments)


def write_prompt(prompt: Prompt, can: s.PromptCapabilities) -> list[s.ContentBlock]:
    """The blocks for an agent. An attachment that it does not support is replaced by a note."""
    blocks: list[s.ContentBlock] = [s.TextContent(text=prompt.text)]
    for number, attachment in enumerate(prompt.attachments, 1):
        kind, data = attachment.media_type, attachment.base64
        if kind.startswith("image/") and can.image:
            blocks.append(s.ImageContent(mime_type=kind, data=data))
        elif not kind.startswith("image/") and can.embedded_context:
            blob = s.BlobResourceContents(uri=f"attachment:{number}", mime_type=kind, blob=data)
            blocks.append(s.EmbeddedResource(resource=blob))
        else:
            blocks.append(s.TextContent(text=f"[An attachment of type {kind} was left out.]"))
    return blocks


def _attach(media_type: str, data: str) -> Attachment:
    try:
        b64decode(data)
    except ValueError as error:
        problem = f"The {media_type} attachment is not valid base64"
        raise RpcError(s.ErrorCode.INVALID_PARAMS, problem) from error
    return Attachment(media_type, data)
