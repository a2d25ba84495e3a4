import numpy as np
import pytest
from scipy import stats

import icflib


def unrecorded(thruster, voltage, count=4, noise=0.01, seed=0):
    """Shots of the simulator itself, whose voltage nobody wrote down."""
    rng = np.random.default_rng(seed)
    flow = rng.uniform(5, 11, count)
    truth = thruster.formula(flow, np.broadcast_to(voltage, count))
    outputs = {name: y + noise * y.mean() * rng.normal(size=count) for name, y in truth.items()}
    return icflib.Dataset(
        {"flow": flow}, outputs, {k: np.full(count, noise * y.mean()) for k, y in truth.items()}
    )


def fit(*arguments, **options):
    return icflib.adapt(*arguments, validate=False, **options)


@pytest.mark.parametrize("prior", [{}, {"value": 300, "std": 15}, {"low": 200, "high": 335}])
def test_without_a_discrepancy_the_posterior_is_that_of_quadrature(thruster, prior):
    shots = unrecorded(thruster, 340, noise=0.05)
    model = fit(thruster, shots, unmeasured={"voltage": prior}, discrepancy=False)
    low, high = model.posterior.range("voltage")[:2]
    grid = np.linspace(low, high, 2000)
    logs = stats.norm.logpdf(grid, prior.get("value", 0), prior.get("std", 1e9))
    for name, y in thruster.formula(shots.inputs["flow"], grid[:, None]).items():
        logs += stats.norm.logpdf(shots.outputs[name], y, shots.errors[name]).sum(1)
    exact = np.quantile(grid, [0.05, 0.95], weights=np.exp(logs - logs.max()), method="inverted_cdf")
    samples = model.posterior.samples["voltage"]
    assert low <= samples.min() and samples.max() <= high <= 350
    np.testing.assert_allclose(model.posterior.interval("voltage"), exact, atol=0.12 * np.ptp(exact))
    assert model.shifts["voltage"]["inferred"] == pytest.approx(samples.mean())
    assert model.shifts["voltage"]["std"] == pytest.approx(samples.std(), rel=0.01)


def test_a_discrepancy_widens_the_posterior_and_both_predict_the_shots(thruster):
    shots = unrecorded(thruster, 200)
    tight, loose = (fit(thruster, shots, discrepancy=allowed) for allowed in (False, True))
    assert np.ptp(loose.posterior.interval("voltage")) > 1.5 * np.ptp(tight.posterior.interval("voltage"))
    for model in (tight, loose):
        low, high = model.predict(shots).interval("thrust")
        assert ((low < shots.outputs["thrust"]) & (shots.outputs["thrust"] < high) & (high < 1.1 * low)).all()
    given = tight.with_parameters().predict({"flow": 8, "voltage": 300}).mean["thrust"]
    assert given == pytest.approx(thruster.formula(8, 300)["thrust"], rel=0.005)


def test_each_shot_may_have_its_own_value(thruster):
    voltages = [170, 250, 330]
    options = {"unmeasured": {"voltage": {"per_shot": True}}, "discrepancy": False}
    model = fit(thruster, unrecorded(thruster, voltages, 3, 0.003), **options)
    found = [np.median(model.posterior.samples[f"voltage [row {row}]"]) for row in (1, 2, 3)]
    np.testing.assert_allclose(found, voltages, rtol=0.03)
    low, high = model.predict({"flow": 8}).interval("thrust")  # a new shot's is unknown again
    assert high / low > 1.3


def test_shots_need_no_recorded_input(thruster, tmp_path):
    measured = {name: [y] for name, y in thruster.formula(6, 320).items()}
    shots = icflib.Dataset({}, measured, {name: [y[0] / 500] for name, y in measured.items()})
    fit(thruster, shots, discrepancy=False).save(tmp_path / "m.h5")
    model = icflib.load(tmp_path / "m.h5")
    again = thruster.formula(**model.posterior.samples)  # the samples are joint: each pair fits
    assert again["thrust"].std() < 0.004 * measured["thrust"][0]
    assert model.predict({}).mean["thrust"] == pytest.approx(measured["thrust"], rel=0.003)
