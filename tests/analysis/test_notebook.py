"""Notebook 10 on a user's own files, which are synthetic here."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import icflib
from icflib import plots
from icflib.study.cli import main

ROOT = Path(__file__).parents[2]
TIME = np.linspace(0, 2, 24)


def flyer(speed, strength, time=TIME):
    return speed[:, None] * (1 - np.exp(-time / (0.2 + strength[:, None])))


def runs(count, seed):
    speed, strength = np.random.default_rng(seed).uniform([1, 0.1], [2, 0.5], (count, 2)).T
    outputs = {"trace": flyer(speed, strength), "depth": speed**2 * strength}
    units = {"trace": "km/s", "trace axes": "µs"}
    return icflib.Dataset({"speed": speed, "strength": strength}, outputs, units=units, axes={"trace": TIME})


@pytest.mark.slow
def test_a_users_study_shows_only_their_problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs(40, 0).save("sims.h5")
    runs(5, 1).save("shots.h5")
    time = np.linspace(0.1, 1.9, 30)
    trace = flyer(np.array([1.5]), np.array([0.3]), time)[0] + np.random.default_rng(0).normal(0, 0.02, 30)
    rows = 1e3 * np.c_[time, trace, np.full(30, 0.02)]
    np.savetxt("trace.csv", rows, delimiter=",", header="time [ns],velocity [m/s],std [m/s]", comments="")
    study = {"notebooks": [1, 2, 10], "simulations": "sims.h5", "experiments": "shots.h5", "device": "cpu"}
    study |= {"inputs": ["speed", "strength"], "outputs": ["trace", "depth"]}
    study |= {"analysis_measurement": "trace.csv", "analysis_variants": {"a known speed": {"speed": 1.5}}}
    (tmp_path / "flyer.yaml").write_text(yaml.safe_dump(study))
    assert main(["run", "flyer.yaml"]) == 0

    page = (tmp_path / "outputs/flyer/report.html").read_text(encoding="utf-8")
    words = re.sub(r'src="[^"]*"', "", page[page.index('<section id="10_') :]).lower()
    assert not [word for word in ("beryllium", "synthetic", "scattering", "small case") if word in words]
    assert "adapted again without it" in words
    found = json.loads((tmp_path / "outputs/flyer/10_inference_and_design.json").read_bytes())
    assert found["signal"]["speed"]["median"] == pytest.approx(1.5, abs=0.05)
    assert found["other_fits"]["a known speed"]["strength"]["median"] == pytest.approx(0.3, abs=0.02)
    curves = plots.summarised_fits(found).axes[0]
    assert curves.get_ylabel() == "trace [km/s]"
    at, fit = curves.lines[0].get_data()
    assert fit == pytest.approx(flyer(np.array([1.5]), np.array([0.3]), np.array(at))[0], abs=0.04)


def test_the_docs_give_the_figures_of_the_committed_summaries():
    page = (ROOT / "docs/inference.md").read_text(encoding="utf-8")
    spectra, carbon, copper = (
        json.loads((ROOT / "outputs" / study / "10_inference_and_design.json").read_bytes())
        for study in ("inference", "xrts-carbon", "copper-flyer")
    )

    def interval(row, digits, factor=1):
        return "{} ({} to {})".format(*(f"{factor * row[k]:.{digits}f}" for k in ("median", "5%", "95%")))

    expected = [interval(copper["signal"]["yinf"], 4), interval(copper["signal"]["vel"], 1, 1e4)]
    for level in ("50%", "90%"):
        expected.append(" | ".join(f"{share:.0%}" for share in spectra["coverage"][level].values()))
    for fit in (carbon["signal"], carbon["other_fits"]["the lowering free"]):
        digits = {"temperature": 0, "ionisation": 1, "density": 1}
        expected.append(" | ".join(interval(fit[name], own) for name, own in digits.items()))
    assert [text for text in expected if text not in page.replace(" m/s (", " (")] == []
