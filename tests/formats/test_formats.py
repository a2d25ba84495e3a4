"""Files of every released format version must open whole. Never regenerate them; all are synthetic."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import icflib
from icflib.data.files import FORMAT_VERSION

pytestmark = pytest.mark.parametrize(
    "folder", [Path(__file__).parent / str(version) for version in range(1, FORMAT_VERSION + 1)]
)


@pytest.mark.parametrize("name", ["surrogate", "graph", "auto", "emulator"])
def test_a_model_predicts_what_it_did(folder, name):
    prediction = icflib.load(folder / f"{name}.h5").predict({"a": 0.5, "b": 10, "fixed": 7})
    expected = json.loads((folder / "predictions.json").read_text())[name]
    np.testing.assert_allclose(
        np.hstack([prediction.mean["power"], *prediction.interval("power")]), expected, 1e-3
    )


def test_a_dataset_keeps_its_values_names_units_and_error_bars(folder):
    data = icflib.read(folder / "dataset.h5")
    assert (data.names, data.units, data.outputs["picture"].shape) == (
        ["A", "B", "C"],
        {"power": "W"},
        (3, 7, 6),
    )
    np.testing.assert_allclose([data.outputs["power"][0], 20 * data.errors["power"][0]], 1.44285674e18)


def test_a_campaign_keeps_its_results_and_pending_points(folder, tmp_path):
    campaign = icflib.Campaign(shutil.copy(folder / "campaign.h5", tmp_path))
    data = campaign.data
    np.testing.assert_allclose(data.outputs["power"], data.inputs["b"] * np.exp(data.inputs["a"]))
    np.testing.assert_allclose(campaign.pending["b"], [47.29211933, 2.89215728])
    assert len(data) == 12


def test_the_papers_network_predicts_what_it_did(folder):
    prediction = icflib.load(folder / "network.h5").predict({"a": 0.5, "b": 10})
    found = [values[0, ::5] for values in (prediction.mean["trace"], *prediction.interval("trace"))]
    np.testing.assert_allclose(found, json.loads((folder / "network.json").read_text()), 1e-3)
