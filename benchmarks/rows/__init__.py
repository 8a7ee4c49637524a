"""The benchmark's rows, in the order of its table."""

from functools import partial

from benchmarks.row import Row
from benchmarks.rows import crf, masking, prepare, rounds, study, training

FLARE, FLOWER, TIMM = "NVIDIA FLARE, tuned", "stock Flower", "plain timm"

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
    "swin_train": Row(partial(training.measure, "swin_train"), TIMM, 20),
    "swin_train_all": Row(partial(training.measure, "swin_train_all"), TIMM),
    "kdbbn_train": Row(partial(training.measure, "kdbbn_train"), TIMM, 2.5),
    "kdbbn_train_head": Row(partial(training.measure, "kdbbn_train_head"), TIMM),
    "swin_train_paper": Row(partial(training.on_gpu, "swin_train_paper"), TIMM, 3),
    "kdbbn_train_paper": Row(partial(training.on_gpu, "kdbbn_train_paper"), TIMM, 3),
    "study": Row(study.measure, "the plain recipe on stock Flower", 10),
}
