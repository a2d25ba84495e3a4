import pytest
import torch

from icflib.runtime.threads import limited

from .pretend import gpu


@pytest.fixture
def pretend():
    """Two pretend GPUs. Work stays on this thread, since no other would see them."""
    with limited(1), gpu(count=2) as state:
        yield state


@pytest.fixture
def cuda(request):
    """The machine's GPU. Without one, the second pretend GPU, so that a stray `cuda:0` shows too."""
    if torch.cuda.is_available():
        return "cuda:0"
    request.getfixturevalue("pretend")
    return "cuda:1"
