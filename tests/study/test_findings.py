from types import SimpleNamespace

import numpy as np
import pytest

import icflib
from icflib.parts import Grid, compare, protocols
from icflib.study import display, findings

X = np.linspace(0, 1, 40)


def runs(x, shift=0.0, factor=1.0, **more):
    outputs = {"speed": 3 * x + shift, "yield": factor * 10 ** (3 * x)}
    return icflib.Dataset({"x": x}, outputs, units={"x": "mm", "speed": "m/s"}, **more)


def test_the_gap_and_the_error_bars_come_back_in_the_users_units():
    model = icflib.emulate(runs(X))
    shots = runs(X[5:9] + 0.01, shift=0.5, factor=1.2, errors={"speed": np.full(4, 0.02)})
    sizes = findings.error_sizes(model, model.record["r2"], model.mse, shots)
    table = findings.error_table(model.scaling, sizes)
    assert table["gap to the shots"] == {"speed": "0.5 m/s", "yield": "20%"}
    assert table["shots' error bars"] == {"speed": "0.02 m/s"}
    assert sizes["speed"]["own"] < 1e-3 and not findings.weaknesses(sizes)


@pytest.mark.parametrize(
    ("r2", "own", "said"), [(0.8, 0.1, "explains under 90%"), (0.99, 0.6, "half of the gap")]
)
def test_a_weak_surrogate_is_named(r2, own, said):
    (sentence,) = findings.weaknesses({"y": {"r2": r2, "own": own, "gap": 1}, "z": {"r2": 1, "own": 0.1}})
    assert said in sentence and " in y" in sentence and "z" not in sentence


def test_shots_beyond_the_simulations_and_missing_measurements_are_named():
    sims, shots = runs(X), runs(np.array([0.5, 1.5, 0.7]), names=["A", "B", "C"])
    shots.outputs["speed"][0] = np.nan
    scaling = icflib.Scaling.fit(sims)
    assert findings.doubts(scaling, shots) == [
        "x is outside the simulated 0 to 1 mm in 1 of the 3 shots (B)."
    ]
    assert findings.omissions(scaling, sims, shots) == ["speed was measured on 2 of the 3 shots."]


def test_left_out_errors_come_back_in_the_users_units_and_an_images_mean_has_its_unit():
    def frames(x, shift=0.0):
        outputs = {"speed": 3 * x + shift, "frame": (2 + x + shift)[:, None, None] * np.ones((4, 4))}
        return icflib.Dataset({"x": x}, outputs, units={"speed": "m/s", "frame": "K"})

    model, shots = icflib.emulate(frames(X)), frames(X[5:9], shift=0.5)
    scores = compare(model, shots, protocols.leave_out(4), {}).table()
    errors = findings.left_out_errors(model.scaling, scores)["no adaptation"]
    assert (errors["speed"], errors["frame mean"]) == ("0.5 m/s", "0.5 K")


@pytest.mark.parametrize(("ours", "verb"), [(0.25, "beats"), (0.95, "ties with"), (1.2, "loses to")])
def test_a_small_lead_over_the_best_control_is_a_tie(ours, verb):
    scaling = icflib.Scaling.fit(runs(X))
    errors = {"no adaptation": 9.0, "constant offset": 1.0, "auto": ours}
    scores = {method: {"speed": e, "yield": np.nan, "all scalars, mean": e} for method, e in errors.items()}
    said = findings.against_controls(scaling, scores, "scalars")
    assert f"adapting {verb} the best control (constant offset)" in said
    assert f"speed by {np.std(3 * X) * ours**0.5:.3g} m/s" in said


def test_thousands_are_written_out():
    assert [*map(display.number, [3861.0, 999.9, 0.01234, 2.5e16])] == ["3860", "1000", "0.0123", "2.5e+16"]


def test_choices_on_the_grids_edge_are_counted():
    grid = Grid([1], [1], rates=[1e-5, 1e-4, 1e-3], epochs=[5, 10, 20])
    inside, fast = (SimpleNamespace(rate=rate, epochs=10) for rate in (1e-4, 1e-3))
    assert findings.grid_edges(grid, [inside]).startswith("No choice")
    assert "edge: 2 at the greatest rate (0.001)." in findings.grid_edges(grid, [inside, fast, fast])
