import numpy as np
import pytest
import torch

import icflib


class Thruster(icflib.Model):
    """A synthetic simulator as a formula, so that it has no error of its own."""

    def __init__(self, scaling):
        self.scaling, self.device = scaling, torch.device("cpu")

    @staticmethod
    def formula(flow, voltage):
        return {"thrust": 0.07 * flow * voltage**0.5, "current": 0.08 * flow + 0.0006 * voltage}

    def scaled(self, u, fields):
        outputs = self.formula(**self.scaling.physical_inputs(u))
        return {name: self.scaling.fields[name].scale(outputs[name]) for name in fields}

    def state(self):
        return {"scaling": self.scaling.state()}

    @classmethod
    def from_state(cls, state, device):
        return cls(icflib.Scaling.from_state(state["scaling"]))


def thruster_shots(count, seed, noise=0.01, bars=True):
    """The flow is misrecorded, and each output has a bias."""
    rng = np.random.default_rng(seed)
    flow, voltage = rng.uniform(5, 11, count), rng.uniform(170, 330, count)
    simulated = Thruster.formula(0.95 * flow, voltage)
    truth = {"thrust": 0.9 * simulated["thrust"] + 0.3, "current": 1.1 * simulated["current"]}
    measured = {name: y * (1 + noise * rng.normal(size=count)) for name, y in truth.items()}
    errors = {name: noise * y for name, y in truth.items()} if bars and noise else {}
    names = [f"A{row + 1}" for row in range(count)]
    return icflib.Dataset({"flow": flow, "voltage": voltage}, measured, errors, names, synthetic=True)


@pytest.fixture(scope="session")
def thruster():
    rng = np.random.default_rng(0)
    inputs = {"flow": rng.uniform(4, 12, 300), "voltage": rng.uniform(150, 350, 300)}
    return Thruster(icflib.Scaling.fit(icflib.Dataset(inputs, Thruster.formula(**inputs))))


@pytest.fixture(scope="session")
def fired():
    return thruster_shots
