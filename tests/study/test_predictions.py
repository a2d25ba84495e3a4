import csv

import numpy as np
import pytest

import icflib
from icflib.study.cli import main
from icflib.surrogate.transformer import Size

TIMES = np.linspace(0, 3, 4)


@pytest.fixture(scope="module")
def model():
    """Barely trained, on a number, a category and a pulse."""
    rng = np.random.default_rng(0)
    voltage, pulse = rng.uniform(150, 350, 60), rng.uniform(1, 2, (60, 1)) * [0, 1, 2, 0]
    inputs = {"voltage": voltage, "ablator": np.resize(["Be", "CH"], 60), "pulse": pulse}
    outputs = {"thrust": voltage * pulse.sum(1), "trace": pulse * voltage[:, None]}
    units = {"voltage": "V", "thrust": "mN", "pulse axes": "ns"}
    sims = icflib.Dataset(inputs, outputs, units=units, axes={"pulse": TIMES})
    return icflib.pretrain(sims, size=Size(8, 1, 8, 1), epochs=2, alphas=[1], gammas=[1], device="cpu")


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m.h5")
    heading = "name,deck,ablator,voltage (kV),thrust,pulse 0 ps,pulse 2000 ps,pulse 3000 ps\n"
    rows = "low,007,Be,0.2,1,0,3,0\naverage,=1+1,CH,0.25,2,0,3,0\n#3,9,Be,0.9,3,0,3,0\n"
    (tmp_path / "d.csv").write_text(heading + rows)
    return lambda *flags: main(["predict", "m.h5", "d.csv", "--device", "cpu", *flags])


def expected(model):
    pulses = np.tile([0, 1.5, 3, 0], (3, 1))
    return model.predict({"voltage": [200, 250, 900], "ablator": ["Be", "CH", "Be"], "pulse": pulses}).mean


def test_every_design_is_kept_with_its_own_columns_and_converted_and_marked(model, predict, capsys):
    assert predict() == 0
    with open("d_predictions.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    found = {name: [row[name] for row in rows] for name in rows[0]}
    assert [name.lstrip("'") for name in found["name"]] == ["low", "average", "#3"]
    assert found["deck"] == ["007", "'=1+1", "9"] and found["given thrust"] == ["1", "2", "3"]
    assert found["outside"] == ["", "", "voltage"]
    np.testing.assert_allclose(np.float64(found["thrust [mN]"]), expected(model)["thrust"], rtol=1e-6)
    assert "Converted 'voltage' from kV to V." in capsys.readouterr().out


def test_an_hdf5_file_holds_signals_too(model, predict):
    assert predict("-o", "all.h5") == 0
    found = icflib.read("all.h5")
    assert found.names == ["low", "average", "#3"] and found.outputs["outside"].tolist() == [0, 0, 1]
    np.testing.assert_allclose(found.outputs["trace"], expected(model)["trace"], rtol=1e-6)


def test_only_untouched_predictions_are_overwritten(predict, tmp_path, capsys):
    (tmp_path / "shots.csv").write_text("precious")
    assert predict() == predict("--level", "0.5") == 0
    with open("d_predictions.csv", "a") as file:
        file.write("my remark\n")
    for name in ("shots.csv", "d.csv", "m.h5", "d_predictions.csv"):
        before = (tmp_path / name).read_bytes()
        assert predict("-o", name) == 1 and "would overwrite" in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == before


def test_the_options_of_read_are_flags(predict, tmp_path, capsys):
    (tmp_path / "d.csv").write_text("ablator,U,pulse_0,pulse_1,pulse_2,pulse_3\nBe,0.2,0,1.5,3,0\n")
    assert predict() == 1 and "nothing named 'voltage'" in capsys.readouterr().err
    assert predict("--rename", "voltage=U", "--units", "voltage=kV") == 0
    assert '200.0,"Be"' in (tmp_path / "d_predictions.csv").read_text()
