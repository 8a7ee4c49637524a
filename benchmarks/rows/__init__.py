"""The benchmark's rows, in the order of its table."""

from functools import partial

from benchmarks.row import Row
from benchmarks.rows import crf, masking, prepare, rounds

FLARE, FLOWER = "NVIDIA FLARE, tuned", "stock Flower"

ROWS = {
    "round_empty": Row(partial(rounds.loopback, "flare", rounds.EMPTY), FLARE, 2),
    "round_swin": Row(partial(rounds.loopback, "flare", rounds.SWIN), FLARE, 1.2),
    "round_swin_wan": Row(partial(rounds.wan, "flare"), FLARE, 2.5),
    "round_swin_wan_float16": Row(partial(rounds.wan, "flare-float16"), "FLARE, quantised"),
    "round_empty_flower": Row(partial(rounds.loopback, "flower", rounds.EMPTY), FLOWER, 7),
    "round_swin_flower": Row(partial(rounds.loopback, "flower", rounds.SWIN), FLOWER, 7),
    "round_swin_wan_flower": Row(partial(rounds.wan, "flower"), FLOWER),
    "bytes": Row(rounds.traffic, "float32", 3),
    "masking": Row(masking.measure, "Flower's SecAgg+", 10),
    "prepare": Row(prepare.measure, "SimpleITK + pyradiomics", 8),
    "crf": Row(crf.measure, "pydensecrf2", 2),
}
