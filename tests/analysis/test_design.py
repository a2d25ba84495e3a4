from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import ttest_1samp

from icflib import InputError
from icflib.analysis.design import best_shot, informative_shots
from icflib.evaluation import known_truth as rehearsal

SQUARE = dict.fromkeys("ab", (-1, 1))


def bowl(a, b):
    return {"y": a**2 + b**2}


def unsure_on_the_right(model):
    model.spread_at = lambda u, _: {"y": replace(model.spread["y"], model=0.01 + u[:, 0] ** 4)}
    return model


@settings(max_examples=10)
@given(st.floats(-2, 2), st.floats(0.1, 1000), st.booleans())
def test_the_best_shot_is_the_summit_or_the_nearest_bound(formula, x, y, minimise):
    def hill(a, b):
        return {"height": ((a - x) ** 2 + (b / y).log() ** 2) * (1 if minimise else -1)}

    model = formula(hill, {"a": (-1, 1), "b": (1, 100)}, log=["b"])
    found = best_shot(model, "height", {"a": (0, 1)}, minimise=minimise)
    assert found["a"] == pytest.approx(np.clip(x, 0, 1), abs=0.01)
    assert found["b"] == pytest.approx(np.clip(y, 1, 100), rel=0.01)


def test_the_best_shot_obeys_a_constraint(formula):
    model = formula(lambda a, b: {"y": a + b}, SQUARE)
    found = best_shot(model, "y", constraint=lambda p: p["a"] ** 2 + p["b"] ** 2 < 0.5)
    assert np.concatenate(list(found.values())) == pytest.approx([0.5, 0.5], abs=0.02)


def test_exploring_moves_towards_doubt_and_caution_away(formula):
    model = unsure_on_the_right(formula(bowl, SQUARE))
    bold, careful = (best_shot(model, "y", minimise=True, explore=k)["a"][0] for k in (3, -3))
    assert bold > 0.9 and careful < -0.1


def test_informative_shots_avoid_each_other_and_those_done(formula):
    model, rng = formula(bowl, SQUARE), np.random.default_rng(0)
    assert pdist(np.column_stack(list(informative_shots(model, 4).values()))).min() > 0.5
    done = {"a": rng.uniform(-1, 0, 12), "b": rng.uniform(-1, 1, 12)}
    assert informative_shots(model, 2, done=done)["a"].min() > 0.2


def test_informative_shots_go_where_the_model_is_unsure(formula):
    assert abs(informative_shots(formula(bowl, SQUARE))["a"][0]) < 0.7
    assert informative_shots(unsure_on_the_right(formula(bowl, SQUARE)))["a"][0] > 0.5


def test_design_takes_a_surrogate_and_refuses_what_it_cannot_do(surrogate, toy):
    best = surrogate.predict(best_shot(surrogate, "power")).mean["power"]
    assert best >= 0.999 * surrogate.predict(toy(200)).mean["power"].max()
    assert informative_shots(surrogate, 3, {"a": 0.5}, done=toy(5))["a"].tolist() == [0.5] * 3
    with pytest.raises(InputError, match="Only a scalar"):
        best_shot(surrogate, "picture")
    with pytest.raises(InputError, match="1 to 100"):
        informative_shots(surrogate, 101)


def test_the_gain_is_a_paired_t_interval_of_log_ratios():
    ratios = [0.5, 0.8, 1.1, 0.4]
    results = [{"error": {"random": 3.0**k, "designed": 3.0**k * r}} for k, r in enumerate(ratios)]
    low, high = np.exp(ttest_1samp(np.log(ratios), 0).confidence_interval())
    expected = {"ratio": np.prod(ratios) ** 0.25, "low": low, "high": high, "wins": 3}
    assert rehearsal.gain(results, "error") == pytest.approx(expected)
