"""Whole studies, as a user runs them."""

import json
import os
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml

import icflib
from icflib.data import files
from icflib.data.locks import locked
from icflib.study.cli import main
from icflib.study.parameters import bundled

pytestmark = pytest.mark.slow
AWKWARD = '=<b>"level"</b> $^$'
TINY = {
    "pretrain_epochs": 3,
    "sweep_grid": {"epochs": [2, 4], "rates": ["1e-3"], "losses": ["L2"], "layers": [2, 3]},
}


def write_study(folder, **values):
    (folder / "study.yaml").write_text(yaml.safe_dump(values))
    return str(folder / "study.yaml")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, toy):
    """A study on a user's tables, run from a wheel that is installed outside the checkout."""
    folder = tmp_path_factory.mktemp("my study {1}")
    for name, data in {"sims": toy(80), "shots": toy(5, 1, 0.2)}.items():
        columns = {**data.inputs, "power": data.outputs["power"], AWKWARD: data.outputs["level"]}
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    tables = {"simulations": "sims.csv", "experiments": "shots.csv"}
    write_study(
        folder,
        notebooks=[1, 2, 3, 4, 5],
        inputs=["a", "b", "fixed"],
        outputs=["power", AWKWARD],
        **tables,
        **TINY,
    )
    site = tmp_path_factory.mktemp("site")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
    ]
    subprocess.run([*pip, bundled()], check=True)
    assert (site / "icflib/bundled/notebooks/01_data_prep.ipynb").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        subprocess.run([sys.executable, site / "bin/icflib", "run", "study.yaml"], cwd=folder, check=True)
    return folder


def test_the_report_is_offline_and_keeps_names_as_text(finished):
    page = (finished / "outputs/study/report.html").read_text()
    assert page.count("<section") == 5 and "data:image/svg+xml" in page and "data:image/png" in page
    assert not re.search(r'<script|(src|href)="http|<b>"level"', page)
    assert "&lt;b&gt;" in page


def test_predict_writes_the_models_numbers(finished, capsys):
    model = finished / "outputs/study/model.h5"
    (finished / "designs.csv").write_text("Name;B;a;fixed\nfirst;10;0,5;7\nsecond;20;3;7\n")
    assert main(["predict", str(model), str(finished / "designs.csv")]) == 0
    table = pd.read_csv(finished / "designs_predictions.csv")
    expected = icflib.load(model).predict({"a": [0.5, 3], "b": [10, 20], "fixed": 7})
    np.testing.assert_allclose(table["power"], expected.mean["power"])
    np.testing.assert_allclose(table["power 90% high"], expected.interval("power")[1])
    assert table["name"].tolist() == ["first", "second"] and not any(c.startswith("=") for c in table)
    assert "1 of the designs lie outside the simulated range of a" in capsys.readouterr().out


def test_the_papers_model_is_kept_under_its_own_name_too(finished):
    model, finetuned = (
        files.header(finished / f"outputs/study/{name}.h5") for name in ("model", "finetuned")
    )
    assert model["digest"] == finetuned["digest"]


def test_four_lines_emulate_any_kind_of_input_and_report_only_on_that_data(tmp_path, capfd, monkeypatch):
    def runs(count, gap):
        rng = np.random.default_rng(count)
        height, x, metal = *rng.uniform(1, 2, (2, count)), np.array(["Be", "CH"])[np.arange(count) % 2]
        inputs = {"x": x, "pulse": height[:, None] * np.hanning(12), "metal": metal}
        return icflib.Dataset(inputs, {"y": gap + x * height + (metal == "Be")})

    shots = runs(4, 0.3)
    shots.inputs["x"][0] = 2.2
    runs(40, 0).save(tmp_path / "sims.h5"), shots.save(tmp_path / "shots.h5")
    names = {"inputs": ["x", "pulse", "metal"], "outputs": ["y"]}
    monkeypatch.chdir(tmp_path)
    assert main(["run", write_study(tmp_path, simulations="sims.h5", experiments="shots.h5", **names)]) == 0
    assert type(icflib.load("outputs/study/surrogate.h5")).__name__ == "Emulator"
    assert type(icflib.load("outputs/study/model.h5")).__name__ == "CalibratedModel"
    top, rest = Path("outputs/study/report.html").read_text().split("</header>")
    assert re.search(r"x is outside the simulated \S+ to \S+ in 1 of the 4 shots", top)
    assert "40 simulations" in top
    assert not re.search("HYDRA|Tokens and masks", rest) and str(tmp_path) not in top + rest
    assert re.search(r"on (cpu|cuda)", capfd.readouterr().err)


def test_a_failed_notebook_gives_its_cause_and_leaves_its_partial_copy(finished, tmp_path, capsys):
    sims = {"simulations": str(finished / "sims.csv"), "inputs": ["a", "volts"], "outputs": ["power"]}
    assert main(["run", write_study(tmp_path, notebooks=[1], output_dir="out", **sims)]) == 1
    cause, place = capsys.readouterr().err.splitlines()[-2:]
    assert "sims.csv" in cause and "volts" in cause and "01_data_prep.ipynb" in place
    assert (tmp_path / "out/01_data_prep.ipynb").exists()


def test_a_second_run_in_one_folder_is_refused(tmp_path, capsys):
    with locked(tmp_path / "out/.run"):
        assert main(["run", write_study(tmp_path, notebooks=[1], output_dir="out")]) == 1
    assert "Another run is using" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_ends_the_kernel_and_its_programs_and_frees_the_folder(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    program = "import subprocess; subprocess.run(['sleep', '60'], stdout=open('pipe', 'w'))"
    study = write_notebooks(tmp_path, {20: [PARAMETERS, [program]], 21: [PARAMETERS]})
    command = [sys.executable, "-m", "icflib", "run", study]
    with subprocess.Popen(command, cwd=tmp_path) as run, open(tmp_path / "pipe") as pipe:
        time.sleep(0.5)
        run.terminate()
        assert select.select([pipe], [], [], 30)[0] and pipe.read() == ""  # every writer has gone
    assert run.returncode == 143 and not (tmp_path / "out/.run.lease").exists()


def write_notebooks(folder, notebooks):
    """Each notebook is a list of cells, each a source and its tags. Returns their study."""
    about = {"kernelspec": {"name": "python3", "display_name": "", "language": "python"}}
    for number, cells in notebooks.items():
        cells = [nbformat.v4.new_code_cell(source, metadata={"tags": tags}) for source, *tags in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=about), folder / f"{number}_own.ipynb")
    return write_study(folder, notebooks=list(notebooks), output_dir="out")


PARAMETERS = ("seed: int = 0", "parameters")
UNTIL = "import os, time\nfor _ in range(600):\n    if os.path.exists({!r}): break\n    time.sleep(0.1)"


def test_notebooks_overlap_only_as_far_as_their_tags_allow(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first = [PARAMETERS, [UNTIL.format("early")], ["time.sleep(1); os.rename('early', 'made.py')"]]
    second = [["import made"], PARAMETERS, ["open('second', 'w')"]]
    third = [(*PARAMETERS, "after-19"), ["open('early', 'w')"], ("open('second')", "after-21")]
    assert main(["run", write_notebooks(tmp_path, {20: first, 21: second, 22: third})]) == 0
    lines = re.sub(r" in \d+ s", "", capsys.readouterr().err).splitlines()[1:7]
    assert lines == [
        *("Running 20_own", "Running 22_own", "  20_own done"),
        *("Running 21_own", "  done", "  22_own done"),
    ]


def test_a_failure_stops_later_notebooks_and_keeps_the_copies_of_those_that_had_not_begun(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    first, second = [PARAMETERS, [UNTIL.format("early")], ["1 / 0"]], [PARAMETERS, ["open('second', 'w')"]]
    third = [(*PARAMETERS, "after-19"), [f"open('early', 'w')\n{UNTIL.format('never')}\nopen('third', 'w')"]]
    assert main(["run", write_notebooks(tmp_path, {20: first, 21: second, 22: third})]) == 1
    assert "20_own failed: ZeroDivisionError" in capsys.readouterr().err
    assert sorted(path.stem for path in tmp_path.glob("out/*.ipynb")) == ["20_own", "22_own"]
    assert not (tmp_path / "second").exists() and not (tmp_path / "third").exists()


def test_plain_papermill_takes_a_study_file_and_refuses_a_misspelt_name(tmp_path):
    study = write_study(tmp_path, notebooks=[1, 2], builtin_simulations=30, pretrain_rate="1e-3")
    papermill = [
        Path(sys.executable).with_name("papermill"),
        bundled() / "notebooks/01_data_prep.ipynb",
        "o.ipynb",
    ]
    subprocess.run([*papermill, "-f", study, "-p", "output_dir", "out"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out/01_data_prep.json").read_text())["simulations"] == 30
    failed = subprocess.run([*papermill, "-p", "sead", "1"], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode and "Did you mean 'seed'" in failed.stderr


def test_the_hall_thruster_study_reads_the_files_as_they_are(reference_data, tmp_path):
    overrides = ["-p", "notebooks", "[1]", "-p", "output_dir", str(tmp_path)]
    assert main(["run", str(bundled() / "params/hall-thruster.yaml"), *overrides]) == 0
    summary = json.loads((tmp_path / "01_data_prep.json").read_text())
    assert (summary["simulations"], summary["shots"], summary["synthetic"]) == (4500, 30, False)
    assert {"Input 1", "Output 1 (T)", "Output 2 (Id)"} <= set(summary["logged"])
