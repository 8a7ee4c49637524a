"""The plain recipe under stock Flower: I-VISTA's Swin branch alone, on prepared patches."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from safetensors.torch import load_file

from benchmarks.plain import PlainSwin, train_plainly

# The paper's. With two nodules a step, three sites need over 20 GB.
BATCH_SIZE = 1


def model(settings: Mapping[str, Any]) -> ArrayRecord:
    """The pretrained weights, which were saved beforehand since no party reaches the hub."""
    return ArrayRecord(load_file(Path(settings["folder"], "first.safetensors")))


def train(message: Message, context: Context, settings: Mapping[str, Any]) -> Message:
    """One epoch."""
    network, lesions, targets = _site(message, context, settings, "train")
    train_plainly(network, lesions, targets, batch_size=BATCH_SIZE)
    metrics = MetricRecord({"num-examples": len(lesions)})
    content = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@torch.no_grad()
def evaluate(message: Message, context: Context, settings: Mapping[str, Any]) -> Message:
    """Leaves each validation lesion's score where the benchmark can pool them."""
    network, lesions, targets = _site(message, context, settings, "validation")
    scores = [network.eval()([lesion])[0].diff().item() for lesion in lesions]
    step, site = message.content["config"]["server-round"], context.node_config["partition-id"]
    found = {"scores": scores, "targets": targets.tolist(), "time": time.time()}
    Path(settings["folder"], f"scores-{step!r}-{site!r}.json").write_text(json.dumps(found))
    metrics = MetricRecord({"num-examples": len(lesions)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _site(
    message: Message, context: Context, settings: Mapping[str, Any], split: str
) -> tuple[PlainSwin, list[torch.Tensor], torch.Tensor]:
    network = PlainSwin(settings["backbone"])
    network.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    by_site = json.loads(Path(settings["folder"], "lesions.json").read_text())[split]
    files, targets = zip(*by_site[int(context.node_config["partition-id"])], strict=True)
    return network, [load_file(file)["patches"] for file in files], torch.tensor(targets)
