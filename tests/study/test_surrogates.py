from copy import copy
from dataclasses import replace

import pytest

import icflib
from icflib.study.surrogates import chosen_method, reused


@pytest.mark.parametrize(
    ("asked", "method"),
    [
        ({"simulations": "s.csv", "notebooks": [1, 2, 9]}, "emulate"),
        ({"simulations": "s.csv", "notebooks": [1, 2, 3, 4, 9]}, "pretrain"),
        ({"simulations": "s.csv", "pretrain_epochs": 5}, "pretrain"),
        ({"notebooks": [1, 2, 9]}, "pretrain"),
    ],
)
def test_own_data_is_emulated_unless_the_study_asks_for_the_paper(asked, method):
    assert chosen_method("auto", asked) == method


def test_emulating_for_the_papers_notebooks_is_refused():
    with pytest.raises(icflib.InputError, match="Notebook 03 is for the paper's transformer"):
        chosen_method("emulate", {"notebooks": [1, 2, 3]})


def test_a_surrogate_is_reused_only_with_its_own_simulations_units_and_logarithms(surrogate, toy):
    sims = replace(toy(200), units={"level": "mN"})
    model = reused(copy(surrogate), sims, {"b": True}, "s.h5")
    assert model.networks is surrogate.networks and model.scaling.units == {"level": "mN"}
    for other, log, message in [
        (replace(toy(200, seed=1), units=sims.units), {}, "not made from these simulations"),
        (replace(sims, units={"level": "N"}), {}, "'level' in mN, but the simulations are in N"),
        (toy(200), {}, "no stated unit"),
        (sims, {"b": False}, "another `log` for 'b'"),
    ]:
        with pytest.raises(icflib.InputError, match=message):
            reused(model, other, log, "s.h5")
