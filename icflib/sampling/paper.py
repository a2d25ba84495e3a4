"""Algorithm 1 of Chowdhury and Kasim (2019): three networks train while their disagreement picks points.

The paper gives the loop, the three networks and the numbers of epochs. The rest of `Schedule` is ours.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.emulator.components import PrincipalComponents
from icflib.errors import InputError
from icflib.model.base import Model, spread_from_state, spread_state, tensors
from icflib.model.prediction import Spread
from icflib.model.space import Space
from icflib.runtime import choose_device, one_thread, progress
from icflib.runtime.graphs import Replay
from icflib.sampling.blocks import Blocks
from icflib.sampling.network import SpectrumNetwork
from icflib.sampling.training import campaign_scaling


@dataclass(frozen=True)
class Schedule:
    epochs: int = 240
    per_epoch: int = 3  # new points; the rest of the budget is the Latin hypercube start
    final_epochs: int = 0  # retraining of the best network on all the points
    explore: str = "random"  # or "emptiest": the blocks of an exploring epoch
    steps: int = 12_000  # Adam steps of each network, over all the epochs
    batch: int = 16
    rate: float = 3e-3  # peak of a cosine schedule
    explore_every: int = 5  # epochs; the first tenth of the epochs also explore
    candidates: int = 32  # in each selected block
    epsilon: tuple[float, float] = (0.5, 0.02)  # chance of a random choice, falling geometrically
    decay: float = 0.95  # of a stored uncertainty, each epoch
    recent: int = 128  # points trained on between the passes over all of them, after the first quarter
    all_every: int = 4  # epochs
    validations: int = 20


@dataclass
class NetworkModel(Model):
    """One of the paper's networks as a model of one signal. Its spread comes from the validation runs.

    It has the default emulator's targets: signals that share a `peak` above `zero` are learned with a mean
    of 1, and divided by their peak afterwards.
    """

    scaling: Scaling
    network: SpectrumNetwork
    offset: Tensor
    size: float
    device: torch.device
    spread: dict[str, Spread] = field(default_factory=dict)
    zero: float = 0.0
    peak: float | None = None

    def encode(self, y: Tensor) -> Tensor:
        """From scaled signals to what the network should give."""
        y = y if self.peak is None else (y - self.zero) / (y - self.zero).mean(1, keepdim=True)
        return (y - self.offset) / self.size

    def weights(self, y: Tensor) -> Tensor:
        """`(N, 1)`: makes the squared error of each encoded signal count as it will once decoded."""
        weights = torch.ones_like(y[:, :1]) if self.peak is None else (y - self.zero).mean(1, True).square()
        return weights / weights.mean()

    def decode(self, given: Tensor) -> Tensor:
        y = self.offset + self.size * given
        return y if self.peak is None else self.zero + self.peak * y / y.amax(1, keepdim=True)

    def scaled(self, u: Tensor, fields: Sequence[str]) -> dict[str, Tensor]:
        return {next(iter(self.scaling.fields)): self.decode(self.network(u.float()))}

    def state(self) -> dict[str, Any]:
        parts = {"weights": self.network.state_dict(), "offset": self.offset, "size": self.size}
        parts |= {"zero": self.zero, "peak": self.peak}
        return {"scaling": self.scaling.state(), "spread": spread_state(self.spread), **parts}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        scaling, offset = Scaling.from_state(state["scaling"]), tensors(state["offset"], device)
        network = _network(len(scaling.inputs), len(offset), 0, device)
        network.load_state_dict(tensors(state["weights"]))
        spread, peak = spread_from_state(state["spread"]), (state.get("zero", 0.0), state.get("peak"))
        return cls(scaling, network, offset, state["size"], device, spread, *peak)


def _network(inputs: int, length: int, seed: int, device: torch.device) -> SpectrumNetwork:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return SpectrumNetwork(inputs, length).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class NetworkTrainer:
    """A network with its optimiser. The signal's scale is fixed by the runs that it starts from."""

    def __init__(
        self, scaling: Scaling, start: Dataset, schedule: Schedule, rng: np.random.Generator, device: str
    ) -> None:
        if [f.kind for f in scaling.fields.values()] != ["signals"]:
            raise InputError(f"The paper's network learns one signal; the outputs are {scaling.outputs}.")
        self.scaling, self.schedule, self.rng, self.device = scaling, schedule, rng, choose_device(device)
        u, y = self.arrays(start)
        network = _network(u.shape[1], y.shape[1], int(rng.integers(2**31)), self.device)
        code, _ = PrincipalComponents.fit(scaling.fields[scaling.outputs[0]], y, True)
        self.model = NetworkModel(scaling, network, 0 * y[0], 1.0, self.device, {}, code.zero, code.peak)
        y = self.model.encode(y)
        self.model.offset, self.model.size = y.mean(0), float((y - y.mean(0)).std())
        self.parameters = list(network.parameters())
        self.optimiser = torch.optim.Adam(self.parameters, betas=(0.9, 0.99), fused=True)
        self.steps, self.span = 0, scaling.fields[scaling.outputs[0]].span

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own CUDA graph."""
        return {name: part for name, part in vars(self).items() if name != "_replay"}

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.device)

    def _gradients(self, u: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The network's output, and the gradients, clipped to a norm of 1, in the weights' own layout."""
        guess = self.model.network(u)
        gradients = torch.autograd.grad(((guess - targets).square() * weights).mean(), self.parameters)
        share = 1 / torch.nn.utils.get_total_norm(gradients, foreach=True).clamp(min=1)
        pairs = zip(gradients, self.parameters)
        return guess.detach(), [torch.mul(gradient, share, out=torch.empty_like(w)) for gradient, w in pairs]

    def arrays(self, data: Dataset) -> tuple[Tensor, Tensor]:
        u = self.scaling.scale_inputs(self.scaling.input_matrix(data))
        (y,) = self.scaling.scale_outputs(data).values()
        return u.float().to(self.device), y.float().to(self.device)

    def train(self, data: Dataset, steps: int) -> float:
        """Take Adam steps on random batches, and return the mean squared error of the last 64."""
        (u, y), model, total = self.arrays(data), self.model, self.schedule.steps
        batches = torch.from_numpy(self.rng.integers(len(u), size=(steps, self.schedule.batch))).to(u.device)
        targets, weights, given = model.encode(y), model.weights(y), list[Tensor]()
        for rows in batches:
            self.steps += 1
            done = min(self.steps / total, 1)
            share = min(done / 0.02, 0.002 + (1 + np.cos(np.pi * done)) / 2)
            self.optimiser.param_groups[0]["lr"] = self.schedule.rate * share
            guess, gradients = self._replay(self._gradients, u[rows], targets[rows], weights[rows])
            given = [*given[-63:], guess.clone()]
            for parameter, gradient in zip(self.parameters, gradients):
                parameter.grad = gradient
            self.optimiser.step()
        errors = model.decode(torch.cat(given)) - y[batches[-len(given) :].flatten()]
        return float(errors.square().mean()) * self.span**2

    @torch.no_grad()
    def predict(self, u: Tensor) -> Tensor:
        return torch.cat([next(iter(self.model.scaled(part, ()).values())) for part in u.split(64)])

    def residuals(self, data: Dataset) -> Tensor:
        u, y = self.arrays(data)
        return y - self.predict(u)

    def mse(self, data: Dataset) -> float:
        """In the signal's own units, after any logarithm."""
        return float(self.residuals(data).square().mean()) * self.span**2

    def finished(self, validation: Dataset) -> NetworkModel:
        self.model.spread = {self.scaling.outputs[0]: Spread.from_residuals(self.residuals(validation))}
        return self.model


@dataclass
class TrainedNetwork:
    """A trained network and its runs."""

    model: NetworkModel
    data: Dataset
    losses: np.ndarray  # rows of (epoch, network, training MSE, validation MSE or NaN)


class BlockSampler:
    """Lines 5 to 9 of Algorithm 1: pick blocks, draw points in them, and keep the most uncertain."""

    def __init__(self, space: Space, start: np.ndarray, schedule: Schedule, rng: np.random.Generator) -> None:
        self.schedule, self.rng = schedule, rng
        self.blocks = Blocks(len(space), schedule.decay, rng)
        self.blocks.store(start, np.full(len(start), np.nan), 0)

    def choose(self, trainers: list[NetworkTrainer], epoch: int) -> np.ndarray:
        plan = self.schedule
        if epoch <= plan.epochs / 10 or epoch % plan.explore_every == 0:
            blocks = getattr(self.blocks, plan.explore)(plan.per_epoch)
        else:
            blocks = self.blocks.most_uncertain(plan.per_epoch, epoch)
        unit = self.blocks.points_in(blocks, max(plan.candidates, plan.per_epoch))
        u = torch.from_numpy(unit).to(trainers[0].device)
        uncertainty = torch.stack([trainer.predict(u) for trainer in trainers]).var(0).sum(1).cpu().numpy()
        first, last = plan.epsilon
        queue, chosen = np.argsort(-uncertainty).tolist(), []
        for _ in range(plan.per_epoch):
            at_random = self.rng.random() < first * (last / first) ** (epoch / plan.epochs)
            chosen.append(queue.pop(self.rng.integers(len(queue)) if at_random else 0))
        self.blocks.store(unit[chosen], uncertainty[chosen], epoch)
        return unit[chosen]


def _training(data: Dataset, epoch: int, plan: Schedule) -> tuple[Dataset, int]:
    """The runs to train on in this epoch, and for how many steps. Passes over all runs get most steps."""
    share = plan.steps / (plan.epochs + plan.final_epochs + 1)
    if not plan.epochs / 4 < epoch <= plan.epochs:
        return data, max(1, round(share))
    if (plan.epochs - epoch) % plan.all_every:
        return data[-plan.recent :], max(1, round(share / 5))
    return data, max(1, round(share * (plan.all_every - (plan.all_every - 1) / 5)))


@one_thread()
def algorithm_1(
    space: Space,
    simulate: Callable[[dict[str, np.ndarray]], Mapping[str, Any]],
    budget: int,
    validation: Dataset,
    schedule: Schedule,
    log_outputs: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
) -> TrainedNetwork:
    """Spend `budget` runs of a vectorised simulator, and return the network of lowest validation loss."""
    from scipy.stats import qmc

    first = budget - schedule.epochs * schedule.per_epoch
    if first < 2 or min(schedule.epochs, schedule.per_epoch, schedule.steps) < 1:
        raise InputError(
            f"The schedule needs an epoch, a step, and a budget above epochs x per_epoch + 1; got {budget} "
            f"runs, {schedule.epochs} epochs of {schedule.per_epoch} points and {schedule.steps} steps."
        )
    if schedule.explore not in ("random", "emptiest") or space.constraint is not None:
        raise InputError("Algorithm 1 explores 'random' or 'emptiest' blocks of a box with no constraint.")

    def run(unit: np.ndarray) -> Dataset:
        points = space.named(space.from_unit(unit))
        return Dataset(points, dict(simulate(points)))

    rng = np.random.default_rng(seed)
    start = qmc.LatinHypercube(len(space), rng=rng).random(first)
    data, selection = run(start), BlockSampler(space, start, schedule, rng)
    scaling = campaign_scaling(space, data, log_outputs)
    trainers = dict(
        enumerate(NetworkTrainer(scaling, data, schedule, child, device) for child in rng.spawn(3))
    )
    last = schedule.epochs + schedule.final_epochs
    check_every = schedule.all_every * max(1, round(last / schedule.validations / schedule.all_every))
    losses, best, lowest = [], (0, trainers[0]), np.inf
    with progress(last + 1, "Algorithm 1") as meter:
        for epoch in range(last + 1):
            if 0 < epoch <= schedule.epochs:
                data = data.joined(run(selection.choose(list(trainers.values()), epoch)))
            elif epoch == schedule.epochs + 1:
                trainers = dict([copy.deepcopy(best)])
                trainers[best[0]].steps = round(schedule.steps * epoch / (last + 1))
            for number, trainer in trainers.items():
                trained = trainer.train(*_training(data, epoch, schedule))
                check = epoch == last or (schedule.epochs - epoch) % check_every == 0
                loss = trainer.mse(validation) if check else np.nan
                losses.append((epoch, number, trained, loss))
                if loss < lowest:
                    best, lowest = (number, copy.deepcopy(trainer)), loss
            meter.update()
    return TrainedNetwork(best[1].finished(validation), data, np.array(losses))


@one_thread()
def train_network(
    space: Space,
    data: Dataset,
    validation: Dataset,
    schedule: Schedule,
    log_outputs: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
) -> TrainedNetwork:
    """The control: one of the paper's networks, trained for as many steps on runs chosen in advance."""
    scaling = campaign_scaling(space, data, log_outputs)
    trainer = NetworkTrainer(scaling, data, schedule, np.random.default_rng(seed), device)
    losses = [(0, 0, trainer.train(data, schedule.steps), trainer.mse(validation))]
    return TrainedNetwork(trainer.finished(validation), data, np.array(losses))
