import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import norm, t

import icflib
from icflib import InputError
from icflib.analysis.design import best_shot, informative_shots
from icflib.physics import pulse
from icflib.transfer.finetune.adapted import AdaptedModel

SQUARE = dict.fromkeys("ab", (-1, 1))


def bowl(a, b):
    return {"y": a**2 + b**2}


def unsure_on_the_right(model):
    model.spread_at = lambda u, _: {"y": replace(model.spread["y"], model=0.01 + u[:, 0] ** 4)}
    return model


@settings(max_examples=6)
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


def test_informative_shots_follow_the_models_own_covariance(formula):
    def errors(u, fields, count, seed):  # only the slope along b is unknown
        slopes = torch.from_numpy(np.random.default_rng(seed).normal(size=(count, 1)))
        return {"y": slopes * (u[:, 1] - 0.9)}

    model = formula(bowl, SQUARE, error={"y": [0.1]})
    model.error_draws, model.spread["y"].noise = errors, torch.tensor([0.3])
    assert informative_shots(model, 3)["b"].max() < -0.9


def test_informative_shots_take_signals_and_images(surrogate):
    chosen = informative_shots(surrogate, 2, outputs=["trace", "picture"])
    assert abs(np.diff(chosen["a"])) + abs(np.diff(np.log10(chosen["b"]))) > 0.3


def ramp(a, b):
    return {"y": a - (b - 0.3) ** 2, "cost": a}


@settings(max_examples=5)
@given(st.floats(0.6, 0.98), st.sampled_from([4.0, np.inf]))
def test_a_limit_is_held_with_the_stated_probability(formula, wanted, dof):
    model = formula(ramp, SQUARE, error={"cost": [0.1]}, dof=dof)
    design = best_shot(model, "y", below={"cost": 0.5}, probability=wanted)
    assert design["a"] == pytest.approx(0.5 - 0.1 * (t.ppf(wanted, dof) - design.optimism["cost"]), abs=0.01)
    assert design["b"] == pytest.approx(0.3, abs=0.02)
    assert wanted <= design.held["cost"] <= model.predict(design).probability("cost", below=0.5)


def test_a_limit_is_held_under_scatter_and_on_both_sides(formula):
    design = best_shot(formula(ramp, SQUARE), "y", below={"cost": 0.5}, scatter={"a": 0.2})
    assert design["a"] == pytest.approx(0.5 - 0.2 * norm.ppf(0.9), abs=0.01)
    design = best_shot(
        formula(ramp, SQUARE), "y", above={"cost": -0.2}, below={"cost": 0.5}, scatter={"a": 0.2}
    )
    assert norm.cdf(0.5, design["a"], 0.2) - norm.cdf(-0.2, design["a"], 0.2) == pytest.approx(0.9, abs=0.01)


def test_scatter_prefers_the_broad_hill_and_the_odds_depend_on_the_threshold(formula):
    def hills(a):
        return {"y": 1.5 * torch.exp(-(((a - 0.6) / 0.07) ** 2)) + torch.exp(-(((a + 0.4) / 0.4) ** 2))}

    model, scatter = formula(hills, {"a": (-1, 1)}), {"a": 0.1}
    assert best_shot(model, "y")["a"] == pytest.approx(0.6, abs=0.01)
    robust = best_shot(model, "y", scatter=scatter)
    assert robust["a"] == pytest.approx(-0.4, abs=0.03)
    assert robust.expected["y"] == pytest.approx(0.4 / 0.18**0.5, abs=0.01)
    safe, bold = (best_shot(model, "y", threshold=level, scatter=scatter) for level in (0.8, 1.1))
    assert safe["a"] == pytest.approx(-0.4, abs=0.04) and bold["a"] == pytest.approx(0.6, abs=0.05)
    assert safe.odds == pytest.approx(2 * norm.cdf(4 * np.log(1.25) ** 0.5) - 1, abs=0.02)


def test_optimism_is_large_on_a_plateau_and_small_on_a_peak(formula):
    flat, peaked = (
        best_shot(formula(lambda a, b, k=k: {"y": -k * (a**2 + b**2)}, SQUARE, error={"y": [0.1]}), "y")
        for k in (0.01, 100)
    )
    assert flat.optimism["y"] > 1 and peaked.optimism["y"] < 0.2
    assert flat.expected["y"] == pytest.approx(-0.1 * flat.optimism["y"], abs=0.01)


def test_whole_numbers_and_models_without_gradients(formula):
    def opaque(a, b):
        return {"y": torch.from_numpy(-((a.numpy() - 2.4) ** 2) - (b.numpy() - a.numpy() / 4) ** 2)}

    design = best_shot(formula(opaque, {"a": (0, 5), "b": (0, 1)}), "y", {"a": range(6)})
    assert design["a"].tolist() == [2] and design["b"] == pytest.approx(0.5, abs=0.01)


class Law(icflib.Model):
    """An exact `law` of the physical inputs, with the scaling and the support of `inputs`."""

    def __init__(self, law, inputs, axes=None):
        tensors = {name: x if x.dtype.kind == "U" else torch.tensor(x) for name, x in inputs.items()}
        outputs = {name: y.numpy() for name, y in law(**tensors).items()}
        self.law, self.device = law, torch.device("cpu")
        self.scaling = icflib.Scaling.fit(icflib.Dataset(inputs, outputs, axes=axes or {}))

    def scaled(self, u, fields):
        found = self.law(**self.scaling.physical_inputs(u))
        return {name: self.scaling.fields[name].scale(y) for name, y in found.items()}


def test_a_design_stays_near_the_simulations_or_says_that_it_cannot():
    a = np.linspace(0, 1, 200)
    model = Law(lambda a, b: {"y": a - b}, {"a": a, "b": a + 0.03 * np.sin(1000 * a)})
    design = best_shot(model, "y")
    assert 0.03 < design["a"] - design["b"] < 0.2 and not model.predict(design).outside
    with pytest.warns(UserWarning, match="No simulation is near"):
        assert best_shot(model, "y", {"a": (0.8, 1), "b": (0, 0.2)}).expected["y"] == pytest.approx(
            1, abs=0.01
        )


def test_a_designed_pulse_is_within_its_limits_and_looks_like_one():
    comb = torch.tensor(1 + np.cos(5 * pulse.TIME))  # rewards a pulse that wiggles

    def law(pulse, ablator, ablator_mass, asymmetry_p2):
        return {"y": pulse @ comb + torch.tensor(500.0 * (ablator == "Be")) + ablator_mass - asymmetry_p2}

    def variation(power):
        return abs(np.diff(power)).sum(1) / power.max(1)

    inputs = pulse.requests(300)
    model = Law(law, inputs, {"pulse": [pulse.TIME]})
    design = best_shot(model, "y", energy=2100, peak={"pulse": 430})
    power = design["pulse"]
    assert power.min() >= 0 and power.max() <= 430 and 2090 < np.trapezoid(power, pulse.TIME) <= 2100
    assert variation(power) < 1.15 * variation(inputs["pulse"]).max()
    assert design["ablator"].tolist() == ["Be"] and not model.predict(design).outside
    allowed = (np.trapezoid(inputs["pulse"], pulse.TIME) <= 2100) & (inputs["pulse"].max(1) <= 430)
    assert design.expected["y"] > model.predict(inputs).mean["y"][allowed].max()
    assert np.trapezoid(informative_shots(model, 3, energy=2000)["pulse"], pulse.TIME).max() <= 2000
    fixed = best_shot(model, "y", {"pulse": inputs["pulse"][0], "ablator": ["CH", "HDC"]})
    assert (fixed["pulse"] == inputs["pulse"][0]).all() and fixed["ablator"] != "Be"
    with pytest.raises(InputError, match="energies start at"):
        best_shot(model, "y", energy=2.1)


def test_the_simulator_corrects_a_limit_that_the_model_has_wrong(formula):
    def simulator(point):
        return {"y": point["a"] - (point["b"] - 0.3) ** 2, "cost": point["a"] + 0.15}

    model = formula(ramp, SQUARE, error={"cost": [0.03]})
    design = best_shot(model, "y", below={"cost": 0.5}, simulator=simulator, budget=8)
    assert design.runs.outputs["cost"][0] > 0.5 and design.held == {"cost": 1}
    assert 0.33 < design["a"] <= 0.35 and design.expected["cost"] == pytest.approx(design["a"] + 0.15)
    assert design.model.predict(design).mean["cost"] == pytest.approx(design.expected["cost"], abs=1e-3)
    with pytest.warns(UserWarning, match="None of the 1 runs"):
        best_shot(model, "y", below={"cost": 0.5}, simulator=simulator, budget=1)


def test_checks_stop_when_nothing_is_gained_and_keep_their_runs_after_a_crash(formula):
    assert len(best_shot(formula(ramp, SQUARE), "y", simulator=lambda point: ramp(**point)).runs) == 1
    model, results = formula(ramp, SQUARE, error={"y": [0.3]}), iter([{"y": 0.0}, {"y": np.nan}])
    with pytest.warns(UserWarning, match="run 2 failed"):
        assert len(best_shot(model, "y", simulator=lambda _: next(results)).runs) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"below": {"cost": -2}}, "nearest has cost = -1"),
        ({"below": 0.5}, "which output"),
        ({"below": {"price": 1}}, "no output 'price'"),
        ({"below": {"cost": 0}, "probability": 90}, "0.5 to 0.999"),
        ({"below": {"cost": 0}, "probability": {"y": 0.9}}, "each limited output"),
        ({"threshold": 0, "explore": 1}, "drop `explore`"),
        ({"energy": 5}, "by signal"),
        ({"simulator": lambda point: 3.0}, "must return a mapping"),
        ({"simulator": dict, "budget": 0}, "budget"),
    ],
)
def test_impossible_designs_are_refused(formula, options, message):
    with pytest.raises(InputError, match=message):
        best_shot(formula(ramp, SQUARE), "y", **options)


@pytest.mark.parametrize("rate", [0, 6])
def test_a_limit_stands_back_beyond_the_best_run_and_where_errors_grow(formula, rate):
    model, merit = formula(ramp, SQUARE, error={"cost": [0.01]}), np.linspace(-1, 0, 2000)
    errors = 0.01 * np.random.default_rng(0).normal(size=2000) * np.exp(rate * (merit + 0.2).clip(min=0))
    model.record = {"held_out": {"mean": {"y": merit}, "error": {"y": 0 * errors, "cost": errors}}}
    with pytest.warns(UserWarning, match="Few simulations are like"):
        a = best_shot(model, "y", below={"cost": 0.5})["a"][0]
    spread = 0.01 * (np.expm1(rate * (a + 0.2)) if rate else 1 + a / 0.25)
    assert (0.5 - a) / norm.ppf(0.9) == pytest.approx(spread, rel=0.4)
    assert not best_shot(model, "y", below={"cost": -0.3}).cautions


def test_checks_pass_through_a_calibration_and_supply_the_inputs_that_it_inferred(formula):
    def law(a, heat):
        return {"y": -((a - heat) ** 2)}

    a, asked = np.linspace(-1, 1, 8), []
    shots = icflib.Dataset({"a": a}, law(a, 0.4), errors={"y": np.full(8, 0.01)})
    base = formula(law, {"a": (-1, 1), "heat": (0, 1)}, error={"y": [0.01]})
    model = icflib.adapt(base, shots, discrepancy=False, validate=False)
    design = best_shot(model, "y", simulator=lambda point: asked.append(point) or law(**point), budget=1)
    assert asked == [pytest.approx({"a": 0.4, "heat": 0.4}, abs=0.03)]
    assert list(design) == ["a"] and design.model.shots.outputs["y"] == pytest.approx(shots.outputs["y"])


def test_checks_refuse_to_undo_fine_tuning(surrogate):
    with pytest.raises(InputError, match="would undo"):
        best_shot(AdaptedModel(surrogate, {}), "power", simulator=dict)


@pytest.mark.slow
def test_a_checked_model_opens_in_a_new_process(surrogate, tmp_path):
    design = best_shot(surrogate, "power", simulator=lambda point: {"power": 1.0}, budget=1)
    design.model.save(tmp_path / "model.h5")
    code = "import icflib, sys; print(icflib.load(sys.argv[1]).runs.outputs['power'])"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.h5"]).strip() == b"[1.]"


def test_a_design_stands_back_from_where_the_fits_disagree(formula):
    model = formula(lambda a, b: {"y": a - b**2, "cost": a}, SQUARE)
    assert best_shot(model, "y", below={"cost": 0.5})["a"] == pytest.approx(0.5, abs=0.01)
    model.disagreement = lambda u, names: torch.full((len(u), len(names)), 0.02).double()
    with pytest.warns(UserWarning, match="Check the design"):
        design = best_shot(model, "y", below={"cost": 0.5})
    width = 2 * 0.02 * model.scaling.fields["cost"].span
    assert design["a"] == pytest.approx(0.5 - norm.ppf(0.9) * width, abs=0.01)
    model.disagreement = lambda u, names: (4 * (u[:, :1] - 0.5).clamp(min=0) ** 2).expand(-1, len(names))
    with warnings.catch_warnings(action="ignore"):
        assert best_shot(model, "y")["a"] == pytest.approx(0.5 / model.scaling.fields["y"].span, abs=0.01)
