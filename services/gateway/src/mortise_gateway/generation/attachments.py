"""Decides what a model is shown of a conversation's images and files.

What the user has attached is shown or refused. What a tool has returned stays in an agent's history for good, so a
refusal would end its work: if it cannot be shown, the model sees a placeholder, and the reply reports that.
"""

import asyncio
import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from PIL import Image

from mortise_common.errors import InvalidRequestError
from mortise_gateway.core import limits
from mortise_gateway.core.request import Attachment, Conversation, Message, Part, Request

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")

# The limit on pixels here is the lower one.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


async def with_readable_attachments(request: Request, *, reads_images: bool, fetches: bool) -> Request:
    """Returns the request with no attachments but checked images in user messages.

    A model that `fetches` is someone else's, and may be given a web address.
    """
    if not request.prompts[0].attachments:
        return request
    return await asyncio.to_thread(_with_readable, request, reads_images=reads_images, fetches=fetches)


def _with_readable(request: Request, *, reads_images: bool, fetches: bool) -> Request:
    [prompt] = request.prompts
    assert isinstance(prompt, Conversation)
    attached = [(message.role, part) for message in prompt.messages for part in message.attachments]
    if len(own := [part for role, part in attached if role != "tool"]) > limits.IMAGES:
        raise _refusal(own[limits.IMAGES], f"the limit is {limits.IMAGES} images in a request")
    shown, room = dict[str, Attachment](), limits.IMAGES - len(own)
    # The newest results matter most.
    for role, part in reversed(attached):
        if role == "tool" and not room:
            continue
        try:
            if role not in ("user", "tool"):
                raise _refusal(part, f"only a user's message or a tool's result may have {_named(part)}")
            shown[part.origin] = _checked(part, reads_images=reads_images, fetches=fetches)
            if role == "tool":
                room -= 1
        except InvalidRequestError:
            if role != "tool":
                raise
    unshown = (part.origin for _, part in attached if part.origin not in shown)
    messages = tuple(_with_images(prompt.messages, shown))
    return replace(request, prompts=(replace(prompt, messages=messages),), ignored=(*request.ignored, *unshown))


def _with_images(messages: Sequence[Message], shown: dict[str, Attachment]) -> Iterator[Message]:
    """Moves the images of tool results to a user's message after them, which is all that templates and APIs take."""
    for role, group in groupby(messages, lambda message: message.role):
        moved: list[Part] = []
        for message in group:
            if role == "tool":
                moved += [shown[part.origin] for part in message.attachments if part.origin in shown]
                parts = [_in_words(part, shown) for part in message.parts]
                yield replace(message, parts=("".join(parts).strip("\n"),)) if message.attachments else message
            else:
                yield replace(message, parts=tuple(p if isinstance(p, str) else shown[p.origin] for p in message.parts))
        if moved:
            yield Message("user", tuple(moved))


def _in_words(part: Part, shown: dict[str, Attachment]) -> str:
    if isinstance(part, str):
        return part
    if part.origin in shown:
        return "\n[An image, which follows in the next message.]\n"
    return f"\n[There is {_named(part)} here that you cannot see.]\n"


def _checked(part: Attachment, *, reads_images: bool, fetches: bool) -> Attachment:
    """Returns an image under its true media type, which clients often get wrong. Only its header is decoded."""
    if part.kind != "image":
        raise _refusal(part, f"{_named(part)} is not supported: send its text, or its pages as images")
    if not reads_images:
        raise _refusal(part, "this model reads text only. /v1/models says which models read images")
    scheme = part.url[:16].partition(":")[0].lower()
    if fetches and scheme in ("http", "https"):
        return part
    head, _, encoded = part.url.partition(",")
    if scheme != "data" or not head.lower().endswith(";base64"):
        raise _refusal(part, "the server fetches no URLs and stores no files: send data:image/png;base64,… instead")
    try:
        # Tools such as `base64` break their lines.
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise _refusal(part, "the image is not valid base64") from None
    if len(data) > limits.IMAGE_BYTES:
        raise _refusal(part, f"the image is larger than the limit of {limits.IMAGE_BYTES // 2**20} MiB")
    too_many_pixels = _refusal(part, f"the image has more than the limit of {limits.IMAGE_PIXELS:,} pixels")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            # A camera's JPEG with a second picture in it counts as MPO.
            kind, pixels = str(image.format).replace("MPO", "JPEG").lower(), image.width * image.height
    except Image.DecompressionBombError:
        raise too_many_pixels from None
    except (OSError, ValueError):
        raise _refusal(part, "the image is not a PNG, JPEG, GIF or WebP file") from None
    if pixels > limits.IMAGE_PIXELS:
        raise too_many_pixels
    return replace(part, url=f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


def _named(part: Attachment) -> str:
    return {"image": "an image", "file": "a file"}.get(part.kind, part.kind)


def _refusal(part: Attachment, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"{part.origin}: {cause}", part.origin)
