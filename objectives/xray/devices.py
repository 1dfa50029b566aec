"""Choosing a device, and what it can do."""

import re

import torch

from evohpo.objectives.errors import InputError

# Only PyTorch's own CUDA allocator raises OutOfMemoryError.
OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED")
AMPERE_COMPUTE_CAPABILITY = (8, 0)


def select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    if name != "cpu" and (device_type != "cuda" or not (index or "0").isdigit()):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no GPU {name!r}. Use --device cpu.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` supports bfloat16 natively; emulation would be slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= AMPERE_COMPUTE_CAPABILITY
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))
