"""Selecting a device and querying its capabilities."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from evohpo.objectives.errors import InputError

# Only PyTorch's own CUDA allocator raises OutOfMemoryError.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED")
AMPERE_COMPUTE_CAPABILITY = (8, 0)


def select_device(name: str) -> torch.device:
    if name == "auto":
        usable = (f"cuda:{n}" for n in range(torch.cuda.device_count()) if _has_kernels(n))
        name = next(usable, "cpu") if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdigit()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no GPU {name!r}. Use «device='cpu'».")
    if device_type == "cuda" and not _has_kernels(int(index or 0)):
        raise InputError(
            f"This build of PyTorch has no kernels for {torch.cuda.get_device_name(name)}. Install "
            "one that has, or use «device='cpu'»."
        )
    return torch.device(name)


def _has_kernels(index: int) -> bool:
    """A binary runs on later minor versions of its architecture, and PTX on any later one."""
    major, minor = torch.cuda.get_device_capability(index)
    matches = [re.fullmatch(r"(sm|compute)_(\d+)(\d)\D*", a) for a in torch.cuda.get_arch_list()]
    builds = [(match[1], int(match[2]), int(match[3])) for match in matches if match]
    # A ROCm build lists its architectures otherwise.
    return not builds or any(
        (build_major, build_minor) <= (major, minor) and (kind == "compute" or build_major == major)
        for kind, build_major, build_minor in builds
    )


@contextmanager
def configure_kernels(device: torch.device, is_exact: bool) -> Iterator[None]:
    """Select deterministic kernels, and with `is_exact` round no float32 operand to TF32.

    `torch.backends.cudnn.flags` raises once the caller has set any `fp32_precision`.
    """
    cudnn: Any = torch.backends.cudnn
    settings: list[tuple[Any, str, Any]] = [
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    if is_exact:
        settings += [
            (o, "fp32_precision", "ieee") for o in (cudnn.conv, torch.backends.cuda.matmul)
        ]
    changes = settings if device.type == "cuda" else []
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for original in originals:
            setattr(*original)


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` supports bfloat16 natively; emulation would be slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= AMPERE_COMPUTE_CAPABILITY
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))
