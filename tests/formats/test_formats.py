"""Files of every released format version must open whole. Never regenerate them; see record.py."""

import json
import shutil

import h5py
import numpy as np
import pytest

import icflib
from icflib.data import files
from icflib.model.base import BUILT_IN

from .record import HERE, opened, points, seen

VERSIONS = range(1, files.FORMAT_VERSION + 1)
STORED = sorted(HERE.glob("*/*.h5"))
MODELS = [path for path in STORED if path.stem not in ("campaign", "dataset")]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


def assert_same(found, expected, where=""):
    if isinstance(expected, dict | list):
        keys = expected if isinstance(expected, dict) else range(len(expected))
        assert type(found) is type(expected) and len(found) == len(expected), where
        for key in keys:
            assert_same(found[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5, nan_ok=True), where
    else:
        assert found == expected, where


def assert_as_recorded(copy, original):
    """A later release may show more attributes than were recorded."""
    expected, found = json.loads(original.parent.with_suffix(".json").read_bytes())[original.stem], seen(copy)
    assert_same({name: found[name] for name in expected}, expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_version_has_the_files_that_were_recorded(version):
    paths = list(HERE.glob(f"{version}/*.h5"))
    assert {path.stem for path in paths} == json.loads((HERE / f"{version}.json").read_bytes()).keys()
    for path in paths:
        with h5py.File(path, locking=False) as file:
            assert file.attrs["format_version"] == version


def test_every_class_of_model_has_a_file():
    assert {files.load(path, "model")["class"] for path in MODELS} == BUILT_IN.keys()


@each(STORED)
def test_a_file_shows_all_that_it_did(path, tmp_path):
    assert_as_recorded(shutil.copy(path, tmp_path), path)


@each([path for path in STORED if path.stem != "campaign"])
def test_saving_again_loses_nothing(path, tmp_path):
    opened(path)[1].save(tmp_path / "again.h5")
    assert_as_recorded(tmp_path / "again.h5", path)


@each(MODELS)
def test_a_models_draws_fill_its_intervals(path):
    model = icflib.load(path, "cpu")
    prediction = model.predict(points(model))
    for name, draws in prediction.sample(400, seed=0).items():
        low, high = prediction.interval(name, 0.8)
        assert draws.shape == (400, *low.shape)
        assert 0.68 < np.mean((low <= draws) & (draws <= high)) < 0.92, name


@each([path for path in STORED if path.stem == "campaign"])
def test_a_campaign_goes_on_from_its_results_and_pending_points(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    campaign = icflib.Campaign(copy)
    before, pending, failures = campaign.data, campaign.pending, campaign.failures
    np.testing.assert_allclose(before.outputs["power"], before.inputs["b"] * np.exp(before.inputs["a"]))
    campaign.tell(pending, {name: values[:2] for name, values in before.outputs.items()})
    campaign.ask(1)

    again = icflib.Campaign(copy)
    assert (len(again.data), len(again.pending["a"]), again.failures) == (len(before) + 2, 1, failures)
    for name, values in before.outputs.items():
        np.testing.assert_array_equal(again.data.outputs[name], [*values, *values[:2]])


@pytest.mark.parametrize("name", ["surrogate", "graph", "auto", "emulator"])
def test_a_version_1_model_predicts_what_it_did_when_it_was_stored(name):
    prediction = icflib.load(HERE / f"1/{name}.h5").predict({"a": 0.5, "b": 10, "fixed": 7})
    expected = json.loads((HERE / "1/predictions.json").read_text())[name]
    np.testing.assert_allclose(
        np.hstack([prediction.mean["power"], *prediction.interval("power")]), expected, 1e-3
    )


def test_a_version_1_network_predicts_what_it_did_when_it_was_stored():
    prediction = icflib.load(HERE / "1/network.h5").predict({"a": 0.5, "b": 10})
    found = [values[0, ::5] for values in (prediction.mean["trace"], *prediction.interval("trace"))]
    np.testing.assert_allclose(found, json.loads((HERE / "1/network.json").read_text()), 1e-3)
