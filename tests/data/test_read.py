import io
import tarfile
from dataclasses import replace

import h5py
import numpy as np
import openpyxl
import pytest

from icflib.data import files
from icflib.data.dataset import Dataset
from icflib.data.readers.read import read
from icflib.errors import InputError

DRIVE, GRID = np.linspace(1, 3, 50), np.linspace(0, 1, 5)
SIMS = Dataset(
    {"drive": DRIVE}, {"yield": 1e16 * DRIVE**3, "bang time": 1e-9 * DRIVE}, units={"bang time": "s"}
)
IMAGES = Dataset({"drive": DRIVE}, {"image": np.ones((50, 5, 5))}, axes={"image": [GRID, GRID]})


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


@pytest.fixture
def csv(tmp_path):
    def write(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "table.csv"

    return write


@pytest.fixture
def h5(tmp_path):
    def write(arrays):
        with h5py.File(tmp_path / "arrays.h5", "w") as file:
            file.update(arrays)
        return tmp_path / "arrays.h5"

    return write


def test_failed_simulations_are_dropped_with_reasons(csv):
    path = csv("x,a,b", "1,1.2345678901234567e19,1e-10", ",1,1", "3,inf,1", "4,n/a,-999", "5,,2")
    sims = read(path, ["x"], ["a", "b"], missing=[-999])
    np.testing.assert_array_equal(sims.outputs["a"], [1.2345678901234567e19, np.nan])
    assert sims.notes[1:] == [
        "Dropped 1 of 5 simulations, as input 'x' is missing or infinite: line 3.",
        "Dropped 1 of 5 simulations, as output 'a' is infinite: line 4.",
        "Dropped 1 of 5 simulations, as every output is missing: line 5.",
        "'a' is not measured in 1 of 2 rows.",
    ]


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("bang time,bang time std", "2e-9,1e-10", {}),
        ("Bang Time (ns),bang_time_err", "2,0.1", {}),
        ("bang time (ns),bang time std (ps)", "2,100", {}),
        ("bang time (ns),bang time (ns) std", "2,0.1", {}),
        ("bang time (ns),bang time (std)", "2,± 0.1", {}),
        ("bang time (ns),bang time std (%)", "2,5", {}),
        ("bang time (ns),bang time error %", "2,5", {}),
        ("bang time (ns),sigma bang time", "2,5%", {}),
        ("bang time [ns]", "2 ± 0.1", {}),
        ("bang time [ns]", "2 +/- 5%", {}),
        ("BT,BT std", "2,0.1", {"rename": {"bang time": "bt"}, "units": {"bang time": "ns"}}),
        ("bang time (ns),dt", "2,0.1", {"errors": {"bang time": "dt"}}),
        ("bang time", "2e-9", {"errors": {"bang time": "5%"}}),
        ("bang time", "2e-9", {"errors": {"bang time": "1e-10"}}),
    ],
)
def test_units_and_error_bars(csv, header, cells, options):
    shots = read(csv(f"shot,drive,{header}", f"007,2,{cells}"), like=SIMS, **options)
    same([shots.outputs["bang time"], shots.errors["bang time"]], [[2e-9], [1e-10]])
    assert shots.names == ["007"] and shots.units == SIMS.units
    assert np.isnan(shots.outputs["yield"]).all() and "'yield' is not measured in 1 of 1 rows." in shots.notes


def test_a_workbook_percentage_is_a_relative_error_bar(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["drive", "yield", "yield std"]), book.active.append([2, 8e16, 0.05])
    book.active["C2"].number_format = "0%"
    book.save(tmp_path / "shots.xlsx")
    same(read(tmp_path / "shots.xlsx", like=SIMS).errors["yield"], [4e15])


def test_an_offset_unit_does_not_shift_error_bars(csv):
    sims = Dataset({"x": DRIVE}, {"T": 100 * DRIVE}, units={"T": "K"})
    shots = read(csv("x,T (degC)", "2,20 ± 2"), like=sims)
    same([shots.outputs["T"], shots.errors["T"]], [[293.15], [2]])


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["drive,yield", "1,1e16", ",1e16"], {}, "line 3: 'drive' is missing"),
        (["shot,drive,yield", "A,1,1e16", "B,,"], {}, "line 3: 'drive' is missing"),
        (["drive,yield", "1,inf"], {}, "line 2: 'yield' is missing, infinite"),
        (["drive,other", "1,2"], {}, "nothing named 'yield'"),
        (["drive,yeild,bang time", "1,1e16,1e-9"], {}, "Is it 'yeild'.*null"),
        (["drive,yield,bang_time_ns", "1,1e16,1"], {}, "Is it 'bang_time_ns'"),
        (["drive,yield", "1,1e16"], {"rename": {"bang time": "BT"}}, "nothing named 'BT'"),
        (["shot,drive,yield", "A,1,1e16", "A,2,1e16"], {}, "'A'.*line 2, line 3"),
        (["drive,bang time", "2,2e-6"], {}, "'bang time' is about 1e\\+03 times.*`units`"),
        (["drive,yield", "2,8e13"], {}, "'yield' is about 1e-03 times"),
        (["drive,yield", "2000,8e16"], {}, "'drive' is about 1e\\+03 times"),
        (["drive,bang time (kg)", "2,2"], {}, "cannot convert 'kg' to 's'"),
        (["drive,yield", "2,8e16"], {"units": {"yield": "J"}}, "simulations give no unit"),
        (["drive,yield,yield std,yield err", "2,8e16,1,1"], {}, "Choose one under `errors`"),
        (["drive,yield,yield std", "2,8e16,-1"], {}, "table.csv.*negative"),
        (["drive,yield", "2,8e16"], {"unit": {}}, "no option 'unit'"),
        (["drive,yield", "2,8e16"], {"units": "ns"}, "option `units` is 'ns'"),
        (["drive,yield", "2,8e16"], {"units": {"bangtime": "ns"}}, "`units` has 'bangtime'"),
        (["drive,yield", "2,8e16"], {"rename": {"yield": {"dataset": "y", "col": 1}}}, "rename.yield.col"),
        (["drive,yield", "2,8e16"], {"encoding": "windows"}, "`encoding` 'windows'"),
    ],
)
def test_faults_in_shots_name_their_cause(csv, lines, options, message):
    with pytest.raises(InputError, match=message):
        read(csv(*lines), like=SIMS, **options)


def test_biased_shots_and_duds_are_kept(csv):
    assert len(read(csv("drive,yield", "1,2e14", "2,1e15", "4,2e19"), like=SIMS)) == 3
    shots = read(csv("name,drive,yield", "a,2,7e16", "b,2,6e16", "dud,2,1e12", "d,2,0", "e,2,"), like=SIMS)
    assert len(shots) == 5 and "in dud. Check its units" in shots.notes[-1]
    assert len(read(csv("drive,yield", "2,8e13"), like=SIMS, same_units=["yield"])) == 1


def test_a_near_miss_can_be_declared_not_measured(csv):
    shots = read(csv("drive,yield,bang time 2", "2,8e16,1"), like=SIMS, rename={"bang time": None})
    assert np.isnan(shots.outputs["bang time"]).all()


def test_a_saved_dataset_round_trips_and_is_selected_from(tmp_path):
    outputs, path = SIMS.outputs | IMAGES.outputs, tmp_path / "d.h5"
    data = replace(SIMS, outputs=outputs, errors={"image": DRIVE}, axes=IMAGES.axes, synthetic=True)
    data.names = [f"run {i}" for i in range(50)]
    data.save(path)
    assert files.digest(read(path).state()) == files.digest(data.state())
    for part in (read(path, outputs=["image"]), read(path, like=IMAGES)):
        assert list(part.outputs) == ["image"] and part.synthetic and part.names == data.names
        same(part.errors["image"], data.errors["image"]), same(part.axes["image"], [GRID, GRID])


def test_own_hdf5_names(h5):
    path = h5(
        {"in/Drive": DRIVE[:, None], "out/all": np.c_[DRIVE, 2 * DRIVE], "out/s": np.ones((50, 5)), "e": GRID}
    )
    rename = {"b": {"dataset": "/out/all", "column": 1}, "spectrum": "out/s"}
    sims = read(path, ["drive"], ["b", "spectrum"], rename=rename, axes={"spectrum": "e"})
    same([sims.inputs["drive"], sims.outputs["b"]], [DRIVE, 2 * DRIVE]), same(sims.axes["spectrum"], [GRID])
    with pytest.raises(InputError, match=r"shape \(50, 2\)"):
        read(path, ["drive"], ["b"], rename={"b": {"dataset": "all", "column": 2}})
    with pytest.raises(InputError, match="has 5 rows, not 50"):
        read(path, ["drive"], ["e"])


@pytest.mark.parametrize("layout", ["stacked", "{}/image", "image/{}"])
def test_side_files_match_by_name(csv, h5, layout):
    one = np.ones((5, 5))
    arrays = {layout.format("C"): 3 * one, layout.format("A"): one}
    side = h5({"shot": ["C", "A"], "image": [3 * one, one]} if layout == "stacked" else arrays)
    shots = read(csv("shot,drive", "A,1", "B,2", "C,3"), like=IMAGES, arrays=side)
    same(shots.outputs["image"][:, 0, 0], [1, np.nan, 3])
    assert "arrays.h5 has no entry for B." in shots.notes


def test_named_shots_match_by_order_only_on_request(csv, tmp_path):
    np.save(tmp_path / "image.npy", np.ones((2, 5, 5)))
    path, side = csv("shot,drive", "A,1", "B,2"), tmp_path / "image.npy"
    with pytest.raises(InputError, match="arrays_in_order"):
        read(path, like=IMAGES, arrays=side)
    same(read(path, like=IMAGES, arrays=side, arrays_in_order=True).outputs["image"], 1)


def test_images_on_another_grid(csv, h5):
    y, x = np.linspace(1, 0, 8), np.linspace(0, 0.8, 7)
    path, side = csv("drive", "2"), h5({"image": [y[:, None] + 2 * x], "y": y, "x": x})
    with pytest.raises(InputError, match=r"shape \(8, 7\), but \(5, 5\).*`axes`"):
        read(path, like=IMAGES, arrays=side)
    with pytest.raises(InputError, match="given from 100 to 101"):
        read(path, like=IMAGES, arrays=side, axes={"image": [y + 100, "x"]})
    shots = read(path, like=IMAGES, arrays=side, axes={"image": ["y", "x"]})
    same(shots.outputs["image"][0], GRID[:, None] + 2 * np.where(GRID > 0.8, np.nan, GRID))


def test_an_archive_in_the_jag_layout(tmp_path):
    rng = np.random.default_rng(0)
    params, images = rng.random((6, 5)), rng.random((6, 64, 64, 4), np.float32)
    scalars = rng.random((6, 15), np.float32)
    with tarfile.open(tmp_path / "jag.tar.gz", "w:gz") as tar:
        for name, array in {"params": params, "0_scalars": scalars, "images": images.reshape(6, -1)}.items():
            np.save(content := io.BytesIO(), array)
            member = tarfile.TarInfo(f"./icf-jag-10k/jag10K_{name}.npy")
            member.size = content.tell()
            tar.addfile(member, io.BytesIO(content.getvalue()))
    rename = {
        "input 5": {"dataset": "jag10K_params", "column": 4},
        "scalar 15": {"dataset": "jag10K_0_scalars", "column": 14},
        "image": {"dataset": "jag10K_images", "shape": [64, 64, 4], "channels": "last"},
    }
    sims = read(tmp_path / "jag.tar.gz", ["input 5"], ["scalar 15", "image"], rename=rename)
    same(sims.inputs["input 5"], params[:, 4]), same(sims.outputs["scalar 15"], scalars[:, 14])
    same(sims.outputs["image"][:, 2], images[..., 2])
    assert sims.outputs["image"].dtype == np.float32


def test_pickles_are_refused_and_records_are_read(tmp_path):
    np.savez(tmp_path / "a.npz", x=DRIVE, y=np.array([{}] * 50))
    with pytest.raises(InputError, match="pickled"):
        read(tmp_path / "a.npz", ["x"], ["y"])
    np.save(tmp_path / "a.npy", np.rec.fromarrays([DRIVE, 2 * DRIVE], names="x,y"))
    same(read(tmp_path / "a.npy", ["x"], ["y"]).outputs["y"], 2 * DRIVE)


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.npy", "a.tar.gz", "a.xlsx", "a.csv"])
def test_absent_and_damaged_files(tmp_path, name):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / name, ["x"], ["y"])
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(InputError, match=name):
        read(tmp_path / name, ["x"], ["y"])


def test_published_tables_read_as_they_are(reference_data):
    hall, copper = reference_data / "hall-thruster", reference_data / "copper-flyer"
    inputs, outputs = [f"Input {i}" for i in range(1, 14)], ["Output 1 (T)", "Output 2 (Id)"]
    sims = read(hall / "VirtualHallThruster_Dataset.csv", inputs, outputs)
    shots = read(hall / "kht40_experiments.csv", like=sims)
    assert (len(sims), len(shots), sims.units, list(shots.errors)) == (4500, 30, {}, outputs)
    design = copper / "Cu-Cu_Thomas.design.ptw.1000.txt"
    traces = read(
        design, ["vel"], ["velocity_m_s"], arrays=copper / "sims.npz", axes={"velocity_m_s": "t_us"}
    )
    same(traces.inputs["vel"], np.loadtxt(design, skiprows=1)[:, -1])
    assert traces.outputs["velocity_m_s"].shape == (1000, 256)


@pytest.mark.parametrize(("unit", "scale"), [("percent", 1), ("%", 1), ("", 0.01)])
def test_a_quantity_written_as_a_percentage(csv, unit, scale):
    sims = Dataset({"x": DRIVE}, {"ratio": DRIVE * scale}, units={"ratio": unit})
    shots = read(csv("x,ratio", "2,2.5% ± 0.2%"), like=sims)
    same([shots.outputs["ratio"], shots.errors["ratio"]], [[2.5 * scale], [0.2 * scale]])


def test_a_saved_side_file_brings_its_axes_and_names(csv, tmp_path):
    image, axes = np.broadcast_to(GRID[::-1], (2, 5, 5)), {"image": [GRID, GRID[::-1]]}
    Dataset({"drive": [1, 2]}, {"image": image}, names=["A", "12"], axes=axes).save(tmp_path / "d.h5")
    like = replace(IMAGES, units={"image axes": "µm"})
    shots = read(csv("shot,drive", "a,1", "1-2,2"), like=like, arrays=tmp_path / "d.h5")
    same(shots.outputs["image"][:, 0], [GRID, GRID * np.nan])
    assert shots.units == like.units


TWO = Dataset({"drive": DRIVE, "preheat": 10 * DRIVE}, {"yield": DRIVE})


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["drive,yield", "2,3"], {}),
        (["drive,yield,preheat", "2,3,n/a"], {}),
        (["drive,yield,operator,year", "2,3,night shift,2025"], {}),
        (["drive,yield,hxrd", "2,3,20"], {"rename": {"preheat": None}}),
    ],
)
def test_an_input_that_the_shots_lack_is_left_out_and_noted(csv, lines, options):
    shots = read(csv(*lines), like=TWO, **options)
    assert list(shots.inputs) == ["drive"] and any(
        "never measured: 'preheat'" in note for note in shots.notes
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["drive,yield,prehaet", "2,3,1"], "Is it 'prehaet'"),
        (["drive,yield,hxrd", "2,3,20"], "'hxrd' may be that input"),
        (["drive,yield,hxrd", "2,3,0.02"], "'hxrd' may be that input"),
        (["drive,yield,preheat", "2,3,20", "2,3,"], "line 3: 'preheat' is missing"),
        (["yield,x", "3,700"], "nothing named 'drive'"),
    ],
)
def test_an_input_that_may_be_there_after_all_is_not_taken_as_unmeasured(csv, lines, message):
    with pytest.raises(InputError, match=message):
        read(csv(*lines), like=TWO)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("bang time (ns),bang time error (2σ)", "2,0.2"),
        ("bang time (ns),bang time unc (k=2)", "2,0.2"),
        ("bang time (ns),bang time 95% CL", "2,0.1959963984540054"),
        ("bang time (ns),bang time err,confidence level", "2,0.1959963984540054,95%"),
        ("bang time (ns),bang time err,n sigma", "2,0.3,3"),
        ("bang time (ns),bang time err -,bang time err +", "2,0.05,0.15"),
        ("bang time (ns),bang time low,bang time high", "2,1.95,2.15"),
        ("bang time (ns),bang time stat,bang time sys", "2,0.06,0.08"),
        ("bang time (ns),σ(bang time)", "2,0.1"),
        ("bang time (ns),± (ps)", "2,100"),
        ("error,bang time (ns),error", "0.5,2,0.1"),
        ("bang time,±,unit", "2,0.1,ns"),
        ("bang time (ns)", "2 +0.15/-0.05"),
        ("bang time (ns)", "2.0(1)"),
        ("bang time (10^-6 ms)", "2 ± 0.1"),
        ("bang time/1e-10 s", "20 ± 1"),
        ("bang time", "(2.0 ± 0.1)×10⁻⁹"),
    ],
)
def test_error_bars_and_powers_of_ten_mean_what_their_author_meant(csv, header, cells):
    shots = read(csv(f"drive,{header}", f"2,{cells}"), like=SIMS)
    same([shots.outputs["bang time"], shots.errors["bang time"]], [[2e-9], [1e-10]])
    assert any("error bar of 'bang time' is taken from" in note for note in shots.notes) == ("," in header)


def test_a_percentile_is_not_an_error_bar(csv):
    assert not read(csv("drive,yield,yield 5%,yield 95%", "2,8e16,7e16,9e16"), like=SIMS).errors


def test_a_renamed_column_keeps_its_unit(csv):
    shots = read(csv("drive,BT (ps) fit", "2,2000"), like=SIMS, rename={"bang time": "BT (ps) fit"})
    same(shots.outputs["bang time"], [2e-9])
    with pytest.raises(InputError, match="cannot convert 'PSEC'"):
        read(csv("drive,BT (PSEC)", "2,2000"), like=SIMS, rename={"bang time": "BT (PSEC)"})


def test_same_units_are_those_vouched_for_or_declared_in_both_files(csv, tmp_path):
    assert read(csv("drive,bang time", "2,2e-9"), like=SIMS).same_units == []
    shots = read(csv("drive,bang time (us),yield", "2,2,1"), like=SIMS, same_units=["yield"])
    assert "'bang time' is about 1e+03 times" in shots.notes[-1]
    shots.save(tmp_path / "shots.h5")
    for kept in (shots, shots[:1], shots.joined(shots), read(tmp_path / "shots.h5")):
        assert kept.same_units == ["yield", "bang time"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["shot,yield,drive", "A3,4e16,3"], "line 1 .* and line 4 .* could each be the header"),
        (['A3,"', 'A4,"'], "lines 4 to 5 are either one row"),
        (["A3,〃,3e16"], "ditto mark"),
        (["Std dev,5,3e16"], "either a run named 'Std dev', or a summary"),
        (["Mean,1.5,2e16", "N,2,2"], "either a run named 'N'"),
        ([",1.5,2.0e16"], "either a run or the mean"),
    ],
)
def test_a_row_with_two_readings_stops_the_read(csv, rows, message):
    with pytest.raises(InputError, match=message):
        read(csv("shot,drive,yield", "A1,1,1e16", "A2,2,3e16", *rows), like=SIMS)


def test_summaries_and_repeated_headers_are_reported(csv):
    rows = ["A1,1,1e16", "shot,drive,yield", "A2,2,3e16", "Mean,1.5,2e16", "Std dev,0.71,1.41e16"]
    shots = read(csv("# yield vs drive", "# shot,drive,yield", *rows), like=SIMS)
    assert shots.names == ["A1", "A2"] and shots.notes[1].endswith("summaries: lines 4, 6, 7.")


def test_a_merged_header_is_never_read_by_its_left_column_alone(tmp_path):
    def workbook(*headings):
        book = openpyxl.Workbook()
        for row in [["drive", "bang time (ns)"], [None, *headings], [2, 2.4, 0.1]]:
            book.active.append(row)
        book.active.merge_cells("A1:A2"), book.active.merge_cells("B1:C1")
        book.save(tmp_path / "shots.xlsx")
        return tmp_path / "shots.xlsx"

    same(read(workbook("value", "error"), like=SIMS).errors["bang time"], [1e-10])
    with pytest.raises(InputError, match="predicted.*measured"):
        read(workbook("predicted", "measured"), like=SIMS)
    shots = read(tmp_path / "shots.xlsx", like=SIMS, rename={"bang time": "bang time (ns) measured"})
    same(shots.outputs["bang time"], [1e-10])


def test_categories(csv):
    sims = read(csv("ablator,y", "Be,1", "Na,2", "NA,3", "none,4"), ["ablator"], ["y"])
    assert sims.inputs["ablator"].tolist() == ["Be", "Na", "none"]
    assert read(csv("ablator,y", " be ,1"), like=sims).inputs["ablator"] == ["Be"]
    with pytest.raises(InputError, match="line 2: 'ablator' is 'W', which no simulation has"):
        read(csv("ablator,y", "W,1"), like=sims)
    with pytest.raises(InputError, match="'co', and elsewhere 'Co'"):
        read(csv("ablator,y", "Co,1", "co,2"), ["ablator"], ["y"])
    with pytest.raises(InputError, match="'6061-T6' is not a number.*`categories`"):
        read(path := csv("alloy,y", "6061-T6,1", "5083,2"), ["alloy"], ["y"])
    assert read(path, ["alloy"], ["y"], categories=["alloy"]).inputs["alloy"].tolist() == ["6061-T6", "5083"]


def test_a_placeholder_is_found_before_units_disguise_it(csv):
    with pytest.warns(UserWarning, match="-999 in 'bang time'.*line 3"):
        shots = read(csv("drive,bang time (ps)", "2,2000", "2,-999"), like=SIMS)
    same(shots.outputs["bang time"], [2e-9, np.nan])
