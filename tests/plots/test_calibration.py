import numpy as np
import pytest

import icflib
from icflib import parts, plots
from icflib.parts import protocols

T = np.linspace(0, 1, 6)


def runs(x, gap=0.0):
    trace = 2 + gap + x[:, None] * T
    outputs = {"trace": trace, "frame": trace[:, None] * np.array([1, 3, 2, 1])[:, None]}
    return icflib.Dataset({"x": x}, outputs, units={"trace axes": "ns"}, axes={"trace": [T]})


@pytest.mark.slow
def test_each_left_out_signal_and_image_is_drawn_with_the_interval_of_the_fit_that_lacked_it():
    shots = runs(np.array([0.2, 0.5, 0.8]), gap=0.1)
    shots.outputs["trace"][0] = np.nan
    model = icflib.adapt(icflib.emulate(runs(np.linspace(0, 1, 20))), shots, validate=False)
    splits = protocols.leave_out(3)
    fits = parts.refitted(model, splits)

    axes = plots.left_out_curves(model, fits, splits, "trace").axes
    assert [ax.get_title() for ax in axes] == ["row 2", "row 3"] and axes[0].get_xlabel() == "coordinate [ns]"
    low, high = fits[1].predict(shots[[1]]).interval("trace")
    band = axes[0].collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [low.min(), high.max()], rtol=1e-5)

    measured = plots.left_out_curves(model, fits, splits, "frame").axes[2].lines[-1].get_ydata()
    np.testing.assert_allclose(measured.astype(float), shots.outputs["frame"][2, 1], rtol=1e-6)
