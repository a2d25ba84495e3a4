"""Choosing a device, and what is said about one that cannot work."""

import pytest
import torch

import icflib
from icflib.runtime import choose_device, describe, devices, working_memory
from icflib.runtime.devices import Card
from icflib.study import cluster


def test_the_device_is_chosen_or_named(pretend):
    assert [str(choose_device(name)) for name in ("auto", "cpu", "cuda:1")] == ["cuda", "cpu", "cuda:1"]
    assert describe("cuda:1") == "cuda:1 (pretend GPU, 86 GB)"
    with pytest.raises(icflib.InputError, match="torch sees 2 CUDA devices"):
        choose_device("cuda:2")


@pytest.fixture
def broken(monkeypatch):
    """A build for CUDA 13 whose first kernel fails."""

    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(card, starts):
        monkeypatch.setattr(devices, "_listed", lambda: [card])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(starts))

    return install


@pytest.mark.parametrize(
    ("card", "starts", "remedy"),
    [
        (Card("A100", 535, 8.0), False, r"pip install torch==\S+\+cu126"),
        (Card("V100", 580, 7.0), True, r"pip install torch==\S+\+cu126"),
        (Card("B200", 570, 10.0), False, r"pip install torch==\S+\+cu129"),
        (Card("A100", 470, 8.0), False, "driver must be updated, to 525"),
        (Card("K80", 470, 3.7), False, "No build"),
        (Card("H100", 580, 9.0), True, "another job holds it"),
    ],
)
def test_a_gpu_that_cannot_work_stops_the_run_with_the_remedy(broken, card, starts, remedy):
    broken(card, starts)
    with pytest.raises(icflib.InputError, match=f"(?s){card.name}.*no kernel image.*{remedy}"):
        choose_device()
    assert choose_device("cpu").type == "cpu"


def test_a_gpu_that_the_scheduler_has_hidden_is_not_ours(broken, monkeypatch):
    broken(Card("V100", 580, 7.0), False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device().type == "cpu"


def test_workers_take_the_gpus_in_turn_and_share_their_memory(pretend, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    assert [tuple(own.values()) for own in cluster._environments(3, "cuda")] == [
        ("4", "2"),
        ("6", "1"),
        ("4", "2"),
    ]
    assert [tuple(own.values()) for own in cluster._environments(2, "cuda:1")] == [("6", "2")] * 2
    alone = working_memory(torch.device("cuda"))
    monkeypatch.setenv(devices.SHARERS, "4")
    assert working_memory(torch.device("cuda")) == alone // 4
