"""Work on an executor. A task that leaves this process holds no GPU tensors.

A Dask scheduler unpickles its tasks, often on a node with no GPU, and a worker's GPU may have another
number than ours. So tasks and results travel as bytes, with their tensors on the CPU, and whoever unpacks
them puts those that were on a GPU onto their own.
"""

import io
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from icflib.runtime.devices import CPU, choose_device


def in_order(
    work: Callable[[Any], Any], items: Iterable[Any], executor: Executor | None, ahead: int = 256
) -> Iterator[tuple[Any, Any]]:
    """Yield (item, work(item)) in order, with up to `ahead` items under way on the executor."""
    if executor is None:
        yield from ((item, work(item)) for item in items)
        return
    queue: deque[tuple[Any, Future, torch.device]] = deque()
    remote = not isinstance(executor, ThreadPoolExecutor)
    packed_work, home = _pack(work) if remote else (b"", CPU)

    def oldest() -> tuple[Any, Any]:
        result = queue[0][1].result()
        item, _, gpu = queue.popleft()
        return item, _unpack(result, gpu) if remote else result

    try:
        for item in items:
            if remote:
                packed, gpu = _pack(item, home)
                queue.append((item, executor.submit(_run, packed_work, packed, gpu != CPU), gpu))
            else:
                queue.append((item, executor.submit(work, item), CPU))
            if len(queue) >= ahead:
                yield oldest()
        while queue:
            yield oldest()
    finally:
        for _, future, _ in queue:
            future.cancel()


def _run(work: bytes, item: bytes, wants_gpu: bool) -> bytes:
    device = choose_device("auto") if wants_gpu else CPU
    return _pack(_unpack(work, device)(_unpack(item, device)))[0]


def _pack(value: Any, gpu: torch.device = CPU) -> tuple[bytes, torch.device]:
    """The pickle of `value`, and the GPU that it is on (`gpu` if it is on none)."""
    import cloudpickle

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            nonlocal gpu
            if isinstance(part, torch.device) and part.type == "cuda":
                gpu = part
                return _arrive, ()
            if isinstance(part, torch.Tensor) and part.is_cuda:
                gpu = part.device
                parameter = isinstance(part, torch.nn.Parameter)
                return _arrive, (part.detach().cpu(), part.requires_grad, parameter)
            return super().reducer_override(part)

    stream = io.BytesIO()
    Packer(stream).dump(value)
    return stream.getvalue(), gpu


def _unpack(packed: bytes, device: torch.device) -> Any:
    class Unpacker(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return partial(_arrive, device=device) if found is _arrive else found

    return Unpacker(io.BytesIO(packed)).load()


def _arrive(
    tensor: torch.Tensor | None = None, grad: bool = False, parameter: bool = False, *, device: torch.device
) -> Any:
    """What was a GPU tensor, or with no `tensor` the GPU itself, on the receiver's `device`."""
    if tensor is None:
        return device
    return (
        torch.nn.Parameter(tensor.to(device), grad) if parameter else tensor.to(device).requires_grad_(grad)
    )
