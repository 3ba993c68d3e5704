"""A file as a block of a prompt, in the best form that the agent takes."""

import base64
import mimetypes
from pathlib import Path

from agenthost.errors import BadRequest
from agenthost.local.files import MAX_TEXT_BYTES
from agentregistry.toolkit import read_at_most
from libacp import schema as s

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def attachment(path: Path, can: s.PromptCapabilities) -> s.ContentBlock:
    data = _read(path)
    uri = path.absolute().as_uri()
    # Python 3.11 does not know WebP.
    mime = "image/webp" if path.suffix == ".webp" else mimetypes.guess_type(path)[0]
    if mime in _IMAGES:
        if not can.image:
            raise BadRequest(f"cannot attach {path}: the agent does not take images")
        return s.ImageContent(data=base64.b64encode(data).decode(), mime_type=mime, uri=uri)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Every agent takes a link, and may have a tool that reads such a file.
        return s.ResourceLink(name=path.name, uri=uri, mime_type=mime, size=len(data))
    if can.embedded_context:
        return s.EmbeddedResource(resource=s.TextResourceContents(uri=uri, text=text))
    return s.TextContent(text=f"The file {path}:\n\n{text}")


def _read(path: Path) -> bytes:
    try:
        data = read_at_most(path, MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise BadRequest(f"cannot attach {path}: {error.strerror}") from error
    if len(data) > MAX_TEXT_BYTES:
        limit = MAX_TEXT_BYTES // 1024**2
        raise BadRequest(
            f"cannot attach {path}: it is past the limit of {limit} MiB; name it in the prompt"
        )
    return data
