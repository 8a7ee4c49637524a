import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from server.flower_adapter import CHUNK_BYTES
from shared_models.exchange.flower_adapter import inflate_message
from shared_models.exchange.wire import buffer_content
from simulations.local_engine import LocalGrid


def objects_of(whole):
    return {name: part.deflate() for name, part in get_all_nested_objects(whole).items()}


def test_a_message_comes_out_as_from_flowers_own_code():
    LocalGrid([]).identify()
    content = buffer_content(b"".join(bytes([fill]) * CHUNK_BYTES for fill in (0, 1, 0)) + b"end")
    content["more"] = ArrayRecord({"grid": Array(np.eye(3)), "empty": Array("u1", (0,), "", b"")})
    content["header"] = ConfigRecord({"version": "1"})
    message = Message(content, 2, "train")
    ours = inflate_message(message.object_id, objects_of(message), most_chunks=5)
    plain = inflate_object_from_contents(message.object_id, objects_of(message))
    assert ours.object_id == plain.object_id == message.object_id
    with pytest.raises(ValueError, match="too large"):
        inflate_message(message.object_id, objects_of(message), most_chunks=4)


def test_objects_that_are_no_message_are_refused():
    content = RecordDict({"header": ConfigRecord({"version": "1"})})
    with pytest.raises(ValueError, match="not a message"):
        inflate_message(content.object_id, objects_of(content))
