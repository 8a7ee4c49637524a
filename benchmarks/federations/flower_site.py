"""The round rows' model and training under stock Flower.

They use NumPy alone, which spares Flower an import of PyTorch for every message.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict

from benchmarks.federations.site_work import work


def model(settings: Mapping[str, Any]) -> ArrayRecord:
    """Random, since Flower would send equal tensors only once."""
    rng = np.random.default_rng(0)
    return ArrayRecord([rng.random(shape, np.float32) for shape in settings["shapes"]])


def train(message: Message, context: Context, settings: Mapping[str, Any]) -> Message:
    """Change the weights, and send them back."""
    tensors = message.content.array_records["arrays"].to_numpy_ndarrays(keep_input=False)
    work(tensors)
    metrics = MetricRecord({"num-examples": 1})
    content = RecordDict({"arrays": ArrayRecord(tensors, keep_input=False), "metrics": metrics})
    return Message(content, reply_to=message)
