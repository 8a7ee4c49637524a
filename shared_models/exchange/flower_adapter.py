"""Putting a message together from its objects: private API of Flower that both sides use."""

import json
import math

from flwr.app import Array, Message
from flwr.supercore.inflatable import inflatable_object, inflatable_utils


def inflate_message(
    message_id: str, contents: dict[str, bytes], most_chunks: float = math.inf
) -> Message:
    """As Flower's `inflate_object_from_contents`, which would copy each array three times.

    Raises `ValueError`, or whatever Flower's parsers do, if the objects make no such message.
    """
    arrays: dict[str, inflatable_object.InflatableObject] = {}
    for object_id, content in contents.items():
        kind, children, _ = inflatable_object.get_object_head_values_from_object_content(content)
        if kind == Array.__name__:
            fields = json.loads(bytes(_body(content)))
            # An array may name one chunk many times, and so be far larger than what was sent.
            if (most_chunks := most_chunks - len(fields["arraychunk_ids"])) < 0:
                raise ValueError("the message's arrays are too large")
            data = b"".join(_body(contents[children[at]]) for at in fields["arraychunk_ids"])
            arrays[object_id] = Array(
                fields["dtype"], tuple(fields["shape"]), fields["stype"], data
            )
    message = inflatable_utils.inflate_object_from_contents(message_id, contents, objects=arrays)
    if not isinstance(message, Message):
        raise ValueError("the objects are not a message")
    return message


def _body(content: bytes) -> memoryview:
    return memoryview(content)[content.index(b"\0") + 1 :]
