"""The device to compute on: whether it works, how much room it has, and when it is worth using."""

import os
import shlex
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from icflib.errors import InputError

CPU = torch.device("cpu")
SMALL_STEP = 1e8  # floating-point operations: a CPU core's few milliseconds
SHARERS = "ICFLIB_WORKERS_PER_GPU"  # the environment variable that says how many processes share a GPU

# PyTorch's builds of one release, by preference: (oldest NVIDIA driver, least and most compute capability).
RELEASE = "2.13.0"
BUILDS = {"cu130": (580, 7.5, 12.9), "cu126": (525, 5.0, 9.0), "cu129": (525, 7.5, 12.9)}


class Card(NamedTuple):
    """An NVIDIA GPU, as its driver reports it."""

    name: str
    driver: int
    capability: float


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the first GPU if there is one, and otherwise the CPU. A GPU that cannot work is an error."""
    if name == "auto":
        name = "cuda" if _cuda_starts() or torch.cuda.device_count() or _cards() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError, TypeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}; use auto, cpu, cuda or cuda:N.")
    if device.type == "cuda":
        _check(device)
    return device


def _cuda_starts() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `_check` gives the cause as an error
        return torch.cuda.is_available()


def _check(device: torch.device) -> None:
    """Run one kernel: torch calls a GPU available even when it has no kernels for it."""
    index, count = device.index or 0, torch.cuda.device_count()
    if index >= count and (count or not _cards()):
        raise InputError(f"Device '{device}' is not available: torch sees {count} CUDA devices. Use auto.")
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        card = _cards()[index] if index < len(_cards()) else None
        which = f" ({card.name}, compute capability {card.capability}, driver {card.driver})" if card else ""
        cause = str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(
            f"torch {torch.__version__} cannot use this machine's GPU{which}: {cause}.\n"
            f"{_remedy(card)}\nTo work without the GPU, set device to cpu."
        ) from None


def _remedy(card: Card | None) -> str:
    if card is None:
        return f"If the driver is for CUDA 12, or the GPU is a V100 or older:\n  {_install('cu126')}"
    suited = [b for b, (_, least, most) in BUILDS.items() if least <= card.capability <= most]
    usable = [b for b in suited if card.driver >= BUILDS[b][0]]
    if not suited:
        return f"No build of torch {RELEASE} has kernels for it."
    if not usable:
        return f"Its driver must be updated, to {min(BUILDS[b][0] for b in suited)} or newer."
    if "cu" + (torch.version.cuda or "").replace(".", "") in usable:
        return "This build suits it, so see with nvidia-smi whether another job holds it."
    return f"This installs a build that can:\n  {_install(usable[0])}"


def _install(build: str) -> str:
    """Without the build after the version, pip would find the requirement met and do nothing."""
    python = shlex.quote(sys.executable) if os.name == "posix" else "python"
    return f"{python} -m pip install torch=={RELEASE}+{build} --index-url https://download.pytorch.org/whl/{build}"


def _cards() -> list[Card]:
    """The GPUs that this process is allowed, whether or not torch can use them."""
    listed, visible = _listed(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or visible.startswith(("GPU-", "MIG-")):
        return listed
    return [listed[int(i)] for i in visible.split(",") if i.strip().isdigit() and int(i) < len(listed)]


@cache
def _listed() -> list[Card]:
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
        rows = [line.rsplit(", ", 2) for line in lines.splitlines()]
        return [Card(name, int(driver.split(".")[0]), float(capability)) for name, driver, capability in rows]
    except OSError, subprocess.SubprocessError, ValueError:
        return []


def describe(device: str | torch.device) -> str:
    """A device in words, such as `cpu (2 threads)` or `cuda:0 (NVIDIA H100, 85 GB)`."""
    device = choose_device(device)
    if device.type != "cuda":
        return f"{device} ({(threads := torch.get_num_threads())} thread{'s' * (threads > 1)})"
    name, size = torch.cuda.get_device_name(device), torch.cuda.mem_get_info(device)[1]
    return f"cuda:{device.index or 0} ({name}, {size / 1e9:.0f} GB)"


def device_for(operations: float, device: torch.device) -> torch.device:
    """Where to run a loop whose every step takes this many floating-point `operations`.

    A step launches hundreds of kernels and often waits for a result. That costs a GPU milliseconds however
    small the tensors are, so a step that a CPU finishes in that time stays on the CPU.
    """
    return device if operations >= SMALL_STEP else CPU


def working_memory(device: torch.device) -> int:
    """Bytes that one chunk of work should occupy: half of our share of a GPU, or about a CPU's cache."""
    if device.type != "cuda":
        return 32 * 2**20
    (free, total), used = torch.cuda.mem_get_info(device), torch.cuda.memory_allocated(device)
    share = total // int(os.environ.get(SHARERS, 1))
    return max(0, min(free + torch.cuda.memory_reserved(device), share) - used) // 2


def seconds_for(step: Callable[[], object], device: torch.device, count: int = 3) -> float:
    """The time of one call, from the fastest of a few."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)
