"""Files that physicists have, written by the libraries that they use."""

import json

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from icflib.data.dataset import Dataset
from icflib.data.readers.read import read
from icflib.errors import InputError

DRIVE, YIELD, ENERGY = np.array([1.0, 2, 3]), np.array([10.0, 20, 30]), np.array([1.0, 2, 4, 8])
SPECTRA, IMAGES = np.arange(1.0, 13).reshape(3, 4), np.arange(1.0, 91).reshape(3, 5, 6)
ABLATOR = ["CH", "Be", "HDC"]
same = np.testing.assert_array_equal


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write text files, by their paths in the current folder."""
    monkeypatch.chdir(tmp_path)

    def write(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")

    return write


def check(path, **options):
    data = read(path, ["drive", "ablator"], ["yield", "spectrum"], **options)
    same(data.inputs["drive"], DRIVE), same(data.inputs["ablator"], ABLATOR)
    same(data.outputs["yield"], YIELD), same(data.outputs["spectrum"], SPECTRA)
    return data


@pytest.mark.parametrize("layout", ["columns", "structure", "structure for each run"])
def test_matlab(tmp_path, layout):
    arrays = {"drive": DRIVE, "ablator": np.array(ABLATOR, object), "yield": YIELD, "spectrum": SPECTRA}
    runs = np.array(list(zip(*arrays.values())), [(name, object) for name in arrays])
    content = {"columns": arrays | {"spectrum": SPECTRA.T}, "structure": {"scan": arrays}}
    savemat(tmp_path / "runs.mat", content.get(layout, {"runs": runs}), oned_as="column")
    check(tmp_path / "runs.mat")


def test_matlab_version_7_3_is_transposed_back(tmp_path):
    letters = np.uint16([list(map(ord, label.ljust(3))) for label in ABLATOR])
    arrays = {"drive": DRIVE[:, None], "yield": YIELD[None], "spectrum": SPECTRA, "ablator": letters}
    with h5py.File(tmp_path / "runs.mat", "w", userblock_size=512) as file:
        for name, values in (arrays | {"image": IMAGES}).items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if name == "ablator" else "double")
    check(tmp_path / "runs.mat")
    same(read(tmp_path / "runs.mat", ["drive"], ["image"]).outputs["image"], IMAGES)


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_with_packing_fill_values_and_coordinates(tmp_path, version):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "runs.nc", "w", format=version) as file:
        for name, length in {"run": 3, "energy": 4, "letter": 3}.items():
            file.createDimension(name, length)
        file.createVariable("energy", "f8", ["energy"])[:] = ENERGY
        file.createVariable("drive", "f4", ["run"])[:] = DRIVE
        file.createVariable("spectrum", "f8", ["energy", "run"])[:] = SPECTRA.T
        file.createVariable("ablator", "S1", ["run", "letter"])[:] = [list(x.ljust(3)) for x in ABLATOR]
        file.createVariable("yield", "i2", ["run"]).setncatts({"scale_factor": 0.5, "add_offset": 3})
        file.createVariable("width", "f8", ["run"], fill_value=-5)[:2] = [1, 2]
        file["yield"][:], file["yield"].units, file["energy"].units = YIELD, "kJ", "keV"
    data = check(tmp_path / "runs.nc")
    assert data.units == {"yield": "kJ", "spectrum axes": "keV"} and data.names is None
    same(data.axes["spectrum"], [ENERGY])
    same(read(tmp_path / "runs.nc", ["drive"], ["yield", "width"]).outputs["width"], [1, 2, np.nan])


def test_hdf5_fill_values_scale_and_offset(tmp_path):
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["drive"], file["packed"] = DRIVE, np.int16([4, -7, 6])
        file["packed"].attrs.update({"_FillValue": np.int16(-7), "scale_factor": 0.5, "add_offset": 1})
        file.create_dataset("unwritten", (3,), float, fillvalue=-3.5)[:2] = [1, 2]
    data = read(tmp_path / "runs.h5", ["drive"], ["packed", "unwritten"])
    same(list(data.outputs.values()), [[3, np.nan, 4], [1, 2, np.nan]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["parquet", "fixed", "table", "blosc"])
def test_data_frames(tmp_path, kind):
    import pandas as pd

    columns = {"shot": list("ABC"), "drive": [1, 2, 3], "ablator": ABLATOR, "yield (kJ)": YIELD, "ok": True}
    columns |= {f"spectrum_{point}": values for point, values in enumerate(SPECTRA.T)}
    frame, path = pd.DataFrame(columns).set_index("shot"), tmp_path / "runs.h5"
    if kind == "parquet":
        frame.to_parquet(path := tmp_path / "runs.parquet")
    else:
        frame.to_hdf(
            path, key="runs", **{"complib": kind, "complevel": 5} if kind == "blosc" else {"format": kind}
        )
    data = check(path)
    assert data.names == list("ABC") and data.units == {"yield": "kJ"}


def test_a_pickle_in_a_stored_frame_is_not_run(tmp_path):
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file["runs/table"] = np.rec.fromarrays([DRIVE], names="index")
        code = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."
        file["runs"].attrs.update({"pandas_type": "frame_table", "info": np.bytes_(code)})
    with pytest.raises(InputError, match="runs.h5"):
        read(tmp_path / "runs.h5", ["drive"], ["yield"])
    assert not (tmp_path / "made").exists()


def test_tiff_as_a_stack_and_as_a_file_for_each_shot(write):
    import tifffile

    write(
        {"design.csv": "drive\n1\n2\n3\n", "shots.csv": "shot,drive\nN1,1\nN2,2\nN3,3\n", "each/notes.md": ""}
    )
    tifffile.imwrite("stack.tif", np.uint16(IMAGES), photometric="minisblack", compression="lzw")
    sims = read("design.csv", ["drive"], ["image"], arrays="stack.tif")
    same(sims.outputs["image"], IMAGES)
    tifffile.imwrite("each/N3.tif", IMAGES[2]), tifffile.imwrite("each/N1.tif", IMAGES[0])
    same(read("shots.csv", like=sims, arrays="each").outputs["image"], IMAGES * [[[1]], [[np.nan]], [[1]]])


def test_a_design_beside_outputs_with_no_header(write):
    write({"design.txt": "drive ablator\n1 CH\n2 Be\n3 HDC\n", "outputs.txt": "10 0\n20 0\n30 0\n"})
    np.savetxt("spectrum.txt", SPECTRA)
    check("design.txt", arrays=["outputs.txt", "spectrum.txt"], header={"outputs.txt": ["yield", "flag"]})
    with pytest.raises(InputError, match="no header.*2 columns under `header`"):
        read("outputs.txt", ["flag"], ["yield"])


def test_two_tables_in_different_orders(write):
    write({"design.csv": "case,drive\np,1\nq,2\nr,3\n", "outputs.csv": "case,yield\nr,30\np,10\nq,20\n"})
    with pytest.raises(InputError, match="'case' in different orders"):
        read("design.csv", ["drive"], ["yield"], arrays="outputs.csv")
    same(read("design.csv", ["drive"], ["yield"], arrays="outputs.csv", names="case").outputs["yield"], YIELD)


@pytest.mark.parametrize(
    ("heading", "options", "axis"),
    [
        ("s_2,s_0,s_1", {}, None),
        ("s[2],s[0],s[1]", {}, None),
        ("s 10 keV,s 1.5 keV,s 2 keV", {}, [1.5, 2, 10]),
        ("600,400,500", {"rename": {"s": "*"}}, [400, 500, 600]),
        ("red,blue,green", {"rename": {"s": ["blue", "green", "red"]}}, None),
    ],
)
def test_a_spectrum_as_many_columns(write, heading, options, axis):
    write({"wide.csv": f"drive,{heading}\n1,30,10,20\n2,31,11,21\n"})
    data = read("wide.csv", ["drive"], ["s"], **options)
    same(data.outputs["s"], [[10, 20, 30], [11, 21, 31]]), same(data.axes.get("s", [None])[0], axis)


def test_a_folder_for_each_run(write):
    for run, drive, ablator, value, spectrum in zip((1, 2, 10), DRIVE, ABLATOR, YIELD, SPECTRA):
        curve = "".join(f"{x} {y}\n" for x, y in zip(ENERGY, spectrum))
        write({f"runs/run{run}/deck.in": f"drive = {drive}\nablator = {ablator}\n"})
        write({f"runs/run{run}/out.json": json.dumps({"yield": value})})
        write({f"runs/run{run}/spectrum.txt": f"# energy (keV)  counts\n{curve}"})
    write({"runs/run11/deck.in": "drive = 4\nablator = Be\n", "design.csv": "run,dope\n10,3\n1,1\n2,2\n"})
    data = check("runs")
    assert data.names == ["run1", "run2", "run10"] and data.units == {"spectrum axes": "keV"}
    assert "Dropped 1 of 4 simulations, as every output is missing: run11." in data.notes
    same(read("design.csv", ["dope"], ["yield"], arrays="runs").outputs["yield"], [30, 10, 20])


def test_pulses_that_each_have_their_own_times(write):
    sims = Dataset(
        {"pulse": [[0, 1, 1, 0], [0, 3, 2, 0]]},
        {"y": [1, 2]},
        axes={"pulse": [0, 1, 2, 3]},
        units={"pulse axes": "ns"},
    )
    write({"shots.csv": "shot,y\nN1,1\nN2,2\n"})
    write({"pulses/N1/pulse.csv": "t (ps),power\n0,0\n2000,4\n3000,0\n"})
    write({"pulses/N2/pulse.csv": "t (ns),power\n0,0\n1,1\n1.5,2\n2.5,2\n3,0\n"})
    pulses = read("shots.csv", like=sims, arrays="pulses").inputs["pulse"]
    np.testing.assert_allclose(pulses, [[0, 2, 4, 0], [0, 1, 2, 0]], atol=1e-12)


def test_a_scan_on_a_grid_has_a_run_for_each_point(tmp_path):
    np.savez(tmp_path / "scan.npz", drive=DRIVE, dope=[0.5, 0.7], y=DRIVE[:, None] + [0.5, 0.7])
    data = read(tmp_path / "scan.npz", ["drive", "dope"], ["y"])
    assert len(data) == 6
    same(data.outputs["y"], data.inputs["drive"] + data.inputs["dope"])


def test_the_aluminium_flyer_reads_as_published(reference_data):
    folder, shots = reference_data / "al-flyer", ["104", "105", "106"]
    design = folder / "Al.trial5.design.txt"
    inputs, tables = design.read_text().split()[:11], [folder / f"features_cdf{x}S.csv" for x in shots]
    rename = {x: f"features_cdf{x}S/V4" for x in shots}
    sims = read(design, inputs, shots, arrays=tables, rename=rename, units={"10*": "cm/us"})
    same(sims.outputs["105"], np.loadtxt(tables[1], delimiter=",", skiprows=1)[:, 3])
    first, *others = (folder / f"features_cdf_obs{x}S.csv" for x in shots)
    rename = {x: f"features_cdf_obs{x}S/{letter}4" for x, letter in zip(shots, "VVX")}
    options = {"rename": rename, "units": {"*": "m/s"}, "errors": {"*": "0.1 sqrt"}}
    measured = read(first, like=sims, arrays=others, **options)
    assert (len(sims), len(measured), measured.inputs) == (1000, 1, {})
    assert measured.outputs["106"] == pytest.approx([74.56625e-4])
    assert measured.errors["106"] == pytest.approx([0.7456625**0.5 * 1e-4])
