"""The device and the precision that a party computes with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch

from shared_models.errors import LungFedError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
FIRST_CUDA_WITH_BF16 = (8, 0)


@dataclass(frozen=True)
class Runtime:
    """Weights are always float32; `precision` is that of the forward pass."""

    device: torch.device
    precision: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """A GPU if there is one, in the lowest precision that the hardware has instructions for."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        present = ["cpu", *(["cuda", *gpus] if gpus else [])]
        if device not in present:
            raise LungFedError(f"There is no device {device!r}. Use auto, {', '.join(present)}.")
        if precision not in ("auto", *PRECISIONS):
            raise LungFedError(
                f"Unknown precision {precision!r}. Use auto, {', '.join(PRECISIONS)}."
            )
        found = torch.device(device)
        if found.type == "cuda":
            # Else float32 convolutions keep ten bits, and a GPU's scores differ from a CPU's.
            torch.backends.cudnn.allow_tf32 = False
            if found.index is not None:
                torch.cuda.set_device(found)
        return cls(found, PRECISIONS.get(precision) or _native_precision(found))

    def in_float32(self) -> Self:
        """For results that must not depend on the hardware or on what else is in the batch."""
        return replace(self, precision=torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        """The context for a forward pass."""
        lowered = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if lowered else None, lowered)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed PyTorch's generators, and put them back afterwards."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def __str__(self) -> str:
        return f"{self.device}, {str(self.precision).removeprefix('torch.')}"


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting for the work that a GPU has queued."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, PyTorch says so only in words."""
    in_words = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return in_words or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _native_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        recent = torch.cuda.get_device_capability(device) >= FIRST_CUDA_WITH_BF16
        return torch.bfloat16 if recent else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
