import pytest
import torch

from .pretend import gpu


@pytest.fixture
def pretend():
    """Two pretend GPUs. Work stays on this thread, since no other would see them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with gpu(count=2) as state:
        yield state
    torch.set_num_threads(before)


@pytest.fixture
def cuda(request):
    """The machine's GPU. Without one, the second pretend GPU, so that a stray `cuda:0` shows too."""
    if torch.cuda.is_available():
        return "cuda:0"
    request.getfixturevalue("pretend")
    return "cuda:1"
