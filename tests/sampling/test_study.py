"""A study of the user's own simulator, through notebook 13."""

from pathlib import Path

import pytest

import icflib
from icflib.study.cli import main

STUDY = """
simulator: thrust
simulator_file: code.py
simulator_bounds: {flow: [1e-1, 10], gas: [Xe, Kr]}
simulator_units: {flow: mg/s, thrust: mN}
simulator_runs: 20
simulator_designs: designs.csv
experiments: shots.csv
"""
CODE = (
    "def thrust(point):\n    return {'thrust': point['flow'] ** 0.5 * (3 if point['gas'] == 'Xe' else 2)}\n"
)


@pytest.mark.slow
def test_the_report_is_of_the_users_problem_and_an_edit_is_noticed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(STUDY)
    Path("code.py").write_text(CODE)
    Path("designs.csv").write_text("flow [g/s],gas\n0.008,Xe\n0.009,Xe\n")
    Path("shots.csv").write_text("flow,gas,thrust [N]\n1,Xe,0.0033\n4,Xe,0.0066\n9,Xe,0.0099\n")
    assert main(["run", "mine.yaml"]) == 0
    report = Path("outputs/mine/report.html").read_text()
    assert "20 finished runs" in report and " mN" in report
    assert not [word for word in ("synthetic", "X-ray", "preheat", str(tmp_path)) if word in report]
    for name, expected in {"emulator": 7.5, "adapted_emulator": 8.25}.items():
        prediction = icflib.load(f"outputs/mine/{name}.h5").predict({"flow": 6.25, "gas": "Xe"})
        assert prediction.mean["thrust"] == pytest.approx(expected, rel=0.03)

    Path("code.py").write_text(CODE.replace("0.5", "0.6"))
    assert main(["run", "mine.yaml"]) == 1 and "simulator_keep_runs" in capsys.readouterr().err
