import numpy as np
import pytest

from icflib import InputError
from icflib.physics import pulse

NOMINAL = {"foot": 55, "peak": 425, "tilt": 0, "rise": 3.4, "end": 8.1}


def run(model=pulse.simulate, ablator="HDC", mass=3.8, **shape):
    power = pulse.shape(**{**NOMINAL, **shape})
    return model({"pulse": power, "ablator": ablator, "ablator_mass": mass, "asymmetry_p2": 0})


def test_more_power_is_faster_and_more_mass_slower():
    assert (np.diff(run(peak=[380, 425, 470])["velocity"]) > 0).all()
    assert (np.diff(run(mass=[3.5, 3.8, 4.1])["velocity"]) < 0).all()
    assert np.ptp(run(ablator=list(pulse.ABLATORS))["velocity"]) > 10


def test_the_rise_has_a_best_time():
    found = run(rise=[2.4, 3.4, 4.8], end=[7.1, 8.1, 9.5])
    early, timed, late = found["aspect_ratio"] / found["velocity"] ** 2  # which falls with the adiabat
    assert timed > max(early, late)


def test_the_simulations_span_a_cliff_that_the_shots_fall_short_of():
    sims = pulse.simulations(200)
    low, middle, high = np.quantile(sims.outputs["neutron_yield"], [0.1, 0.5, 0.9])
    assert low < 1e17 and high > 1e18 and sims.synthetic
    assert np.median(pulse.response(sims.inputs)["neutron_yield"]) < middle / 1.5


def test_shots_have_the_stated_noise_and_a_run_does_not_depend_on_its_batch():
    inputs = pulse.requests(300, seed=1)
    shots, truth = pulse.fire(inputs), pulse.response(inputs)
    for name, values in truth.items():
        assert np.std((shots.outputs[name] - values) / shots.errors[name]) == pytest.approx(1, abs=0.15)
    alone = pulse.response({name: values[7] for name, values in inputs.items()})
    assert alone == pytest.approx({name: values[7] for name, values in truth.items()})


@pytest.mark.parametrize(
    ("change", "message"),
    [({"ablator": "Al"}, "no ablator"), ({"mass": 38}, "ablator_mass"), ({"foot": -5}, "between 0 and 700")],
)
def test_bad_inputs_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        run(**change)
