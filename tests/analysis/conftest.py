from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import qmc

from icflib.data.dataset import Dataset
from icflib.data.scaling import Field, Scaling
from icflib.model.base import Model
from icflib.model.posterior import Posterior
from icflib.model.prediction import Spread


class Formula(Model):
    """`function` maps input tensors by name to outputs, which are exact unless `error` gives residuals."""

    def __init__(self, function, bounds, log=(), axes=None, error=None, dof=np.inf):
        self.function, self.device = function, torch.device("cpu")
        inputs = {name: Field.fit(name, np.array(ends, float), name in log) for name, ends in bounds.items()}
        example = function(**{name: torch.full((1,), ends[1]).double() for name, ends in bounds.items()})
        fields = {n: Field(n, tuple(y.shape[1:]), n in log, 0, 1, False, 1) for n, y in example.items()}
        self.scaling, self.spread = Scaling(inputs, fields, {}, {}, axes or {}), {}
        for name, y in example.items():
            residuals = torch.as_tensor((error or {}).get(name, 0 * y))
            self.spread[name] = Spread(residuals.square().mean(0, keepdim=True).sqrt(), 0 * y, residuals, dof)

    def scaled(self, u, fields):
        inputs = {name: field.unscale(x) for (name, field), x in zip(self.scaling.inputs.items(), u.T)}
        return {name: self.scaling.fields[name].scale(y) for name, y in self.function(**inputs).items()}

    state = from_state = None


@pytest.fixture(scope="session")
def formula():
    return Formula


@pytest.fixture(scope="session")
def peak():
    """A Gaussian of unit area and free width, on a descending axis."""
    axis = torch.linspace(12, -12, 97).double()

    def function(width):
        return {"line": torch.exp(-0.5 * (axis / width[:, None]) ** 2) / width[:, None] / (2 * np.pi) ** 0.5}

    return Formula(function, {"width": (0.8, 2)}, axes={"line": [axis.numpy()]})


class Pulsed(Model):
    """Exact outputs of a pulse with an early and a late bump, a material and a radius."""

    time = np.linspace(0, 1, 40)
    bumps = np.exp(-(((time - np.array([[0.2], [0.7]])) / 0.07) ** 2))

    def __init__(self):
        rng, self.device = np.random.default_rng(0), torch.device("cpu")
        heights = 1 + qmc.Halton(2, rng=rng).random(600)
        inputs = {"pulse": heights @ self.bumps, "ablator": ["Be", "CH", "HDC"] * 200}
        outputs = dict.fromkeys(["early", "late", "mixed", "material"], np.arange(600) % 2)
        sims = Dataset(inputs | {"r": rng.uniform(0, 1, 600)}, outputs, axes={"pulse": self.time})
        self.scaling = Scaling.fit(sims)

    def scaled(self, u, fields):
        x = self.scaling.physical_inputs(u)
        early, late = torch.from_numpy(np.linalg.pinv(self.bumps).T) @ x["pulse"].T
        material = torch.from_numpy(x["ablator"] == "CH").double()
        return {
            "early": early,
            "late": late,
            "mixed": early + late + x["r"] + material / 2,
            "material": material,
        }


@pytest.fixture(scope="session")
def pulsed():
    return Pulsed()


@pytest.fixture(scope="session")
def calibrated():
    """Make a formula of `x` hide its other inputs behind a posterior, as an adapted model does."""

    def make(function, **samples):
        whole = Formula(function, {"x": (0, 1)} | dict.fromkeys(samples, (-3, 3)))
        posterior = Posterior(samples=samples, prior=dict.fromkeys(samples, np.linspace(-3, 3, 1000)))
        scaling = whole.scaling.without(samples)
        return SimpleNamespace(scaling=scaling, posterior=posterior, with_parameters=lambda: whole)

    return make
