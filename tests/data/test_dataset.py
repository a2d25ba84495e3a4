import h5py
import numpy as np
import pytest

import icflib
from icflib.data import files


def test_rows_are_selected_with_their_names_and_error_bars():
    data = icflib.Dataset({"x": [1, 2, 3]}, {"y": np.eye(3)}, {"y": [0.1, 0.2, 0.3]}, names=list("abc"))
    for rows, names in [(slice(2), "ab"), ([2, 0], "ca"), (np.array([False, True, False]), "b"), (-1, "c")]:
        part = data[rows]
        index = ["abc".index(name) for name in names]
        assert part.names == list(names) and len(part) == len(names)
        np.testing.assert_array_equal(part.outputs["y"], np.eye(3)[index])
        np.testing.assert_allclose(part.errors["y"][:, 0], (np.array(index) + 1) / 10)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (({"x": [1, np.nan]},), "row 2: input 'x' is missing"),
        (({"x": [1, 2]}, {"y": [1, 2, 3]}), "'y' has 3 rows but 'x' has 2"),
        (({"x": [1]}, {"x": [1]}), "both an input and an output"),
        (({"x": [1]}, {"y": ["one"]}), "'y' is not an array of numbers"),
        (({"x": [1.5, "2", "3,5"]},), "holds numbers, but row 3 is '3,5'"),
        (({"x": ["Be", None]},), "row 2: input 'x' is missing"),
        (({"x": [[1, 2], [3, np.nan]]},), "row 2: input 'x' is missing"),
        (({"x": [[1], [2]]},), "'x' has shape"),
        (({},), "at least one input or output"),
        (({"x": [1]}, {"y": [np.inf]}), "output 'y' is infinite"),
        (({"x": [1]}, {"y": [1]}, {"y": [-1]}), "error bar of 'y' is negative"),
        (({"x": [1]}, {"y": [1]}, {"z": [1]}), "'z' has error bars"),
    ],
)
def test_bad_data_is_named(parts, message):
    with pytest.raises(icflib.InputError, match=message):
        icflib.Dataset(*parts)


def test_a_saved_dataset_keeps_any_name_and_every_digit(tmp_path):
    data = icflib.Dataset({"a/b": [1e-10 / 3], "array": [2]}, {"ρR <b>": [1e19 / 3]}, units={"a/b": "s"})
    data.save(tmp_path / "d.h5")
    again = icflib.read(tmp_path / "d.h5")
    assert files.digest(again.state()) == files.digest(data.state())
    assert again.outputs["ρR <b>"][0] == 1e19 / 3


def test_saving_over_an_open_file_is_safe_and_a_failed_save_keeps_the_old_one(tmp_path):
    path = tmp_path / "d.h5"
    files.write(path, "note", {"value": np.ones(2)})
    with h5py.File(path):
        files.write(path, "note", {"value": np.zeros(2)})
    with pytest.raises(icflib.InputError, match="No space left"), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "full")
    assert files.load(path, "note")["value"].tolist() == [0, 0]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("cut", "not a whole, readable"), ("newer", "format version 99"), ("edited", "damaged")],
)
def test_a_broken_file_gets_a_clear_message(tmp_path, fault, message):
    path = tmp_path / "d.h5"
    files.write(path, "note", {"value": np.ones(500)})
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:3000])
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["format_version"] = 99 if fault == "newer" else 1
            file["arrays/0"][3] = 2
    with pytest.raises(icflib.InputError, match=message):
        files.load(path, "note")


def test_signals_and_categories_are_inputs_that_survive_a_file(tmp_path):
    inputs = {"pulse": np.eye(3), "ablator": ["Be", " CH", "β-Sn"], "alloy": np.array(["6061", "1", "1"])}
    icflib.Dataset(inputs, {"y": [1, 2, 3]}, axes={"pulse": [0, 1, 4]}).save(tmp_path / "d.h5")
    data = icflib.Dataset(**files.load(tmp_path / "d.h5", "dataset"))
    assert data.inputs["ablator"].tolist() == ["Be", "CH", "β-Sn"]
    assert data[1:].inputs["alloy"].tolist() == ["1", "1"]
    assert data[2].inputs["pulse"].tolist() == [[0, 0, 1]] and data.axes["pulse"][0].tolist() == [0, 1, 4]


def test_shots_may_record_no_input():
    shots = icflib.Dataset({}, {"y": [1, 2, 3]})
    assert len(shots) == 3 and len(shots[1:].joined(shots)) == 5


def test_joining_keeps_error_bars_names_and_outputs_from_either_side():
    plain = icflib.Dataset({"x": [1, 2]}, {"y": [1, 2]})
    full = icflib.Dataset({"x": [3]}, {"y": [3], "z": [9]}, {"y": [0.5]}, names=["N3"], synthetic=True)
    both = plain.joined(full)
    np.testing.assert_array_equal(both.errors["y"], [np.nan, np.nan, 0.5])
    np.testing.assert_array_equal(both.outputs["z"], [np.nan, np.nan, 9])
    np.testing.assert_array_equal(full.joined(plain).errors["y"], [0.5, np.nan, np.nan])
    assert both.names == ["row 1", "row 2", "N3"] and both.synthetic and plain.joined(plain).names is None


def test_joining_converts_units_and_axes_or_refuses():
    def spectrum(axis, unit, axis_unit, size):
        parts = {"x": [size]}, {"s": [size * np.array(axis) / axis[-1]]}, {"s": [size / 10]}
        return icflib.Dataset(*parts, units={"x": unit, "s": unit, "s axes": axis_unit}, axes={"s": axis})

    first = spectrum([0, 500, 1000], "m", "eV", 1.0)
    both = first.joined(spectrum([0, 1], "cm", "keV", 100.0))
    np.testing.assert_allclose(both.outputs["s"], [[0, 0.5, 1]] * 2)
    np.testing.assert_allclose([both.inputs["x"][1], both.errors["s"][1, 0]], [1, 0.1])
    assert both.units == first.units
    for other, message in [
        (spectrum([0, 1], "s", "keV", 1.0), "convert"),
        (spectrum([0, 1], "m", "", 1.0), "from 0 to 1 on its axis"),
        (icflib.Dataset({"w": [1]}), "only one of them has the input 'w'"),
        (icflib.Dataset({"x": ["Be"]}), "'x' is numbers of shape .., and then text"),
    ]:
        with pytest.raises(icflib.InputError, match=message):
            first.joined(other)
