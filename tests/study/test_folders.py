import json
import shutil

import pytest

import icflib
from icflib.data import files
from icflib.study.folders import claim, refuse_overwriting, still_valid
from icflib.study.parameters import Study


def study(path, text="notebooks: [1]"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return Study.read(path)


def test_studies_of_one_name_each_keep_a_folder_even_when_the_project_moves(tmp_path, monkeypatch):
    names = ["a/study.yaml", "b/study.yaml", "old/b/study.yaml"]
    (tmp_path / "first").mkdir()
    monkeypatch.chdir(tmp_path / "first")
    folders = [claim(study(tmp_path / "first" / name)).name for name in names]
    assert folders == ["study", "b-study", "b-study-2"]
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    shutil.rmtree("outputs/study")
    assert [claim(study(tmp_path / "moved" / name)).name for name in names[::-1]] == folders[::-1]


def test_an_unclaimed_folder_with_results_of_other_data_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    about = {"notebook": "01_data_prep", "parameters": {"simulations": "/a/sims.csv"}, "user_files": {}}
    files.write("outputs/study/simulations.h5", "dataset", {}, about)
    assert claim(study(tmp_path / "b/study.yaml")).name == "b-study"


def test_studies_may_share_an_output_dir_unless_one_would_change_the_others_results(tmp_path):
    first = study(tmp_path / "a.yaml")
    about = {"notebook": "01_data_prep", "study": str(first.path), "parameters": {"seed": 0}}
    files.write(tmp_path / "out/simulations.h5", "dataset", {}, about)
    for name, text in {"a": "[1]\nseed: 1", "b": "[1]", "c": "[2]\nseed: 1"}.items():
        refuse_overwriting(study(tmp_path / f"{name}.yaml", f"notebooks: {text}"), tmp_path / "out")
    with pytest.raises(icflib.InputError, match="simulations.h5 is a result of .*a.yaml.*seed = 0, not 1"):
        refuse_overwriting(study(tmp_path / "d.yaml", "notebooks: [1]\nseed: 1"), tmp_path / "out")


@pytest.mark.parametrize("name", ["report.html", "01_data_prep.ipynb"])
def test_a_users_own_page_or_notebook_is_kept(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(icflib.InputError, match=f"{name} was not written by a study"):
        refuse_overwriting(study(tmp_path / "a.yaml"), tmp_path / "out")


def test_the_report_keeps_only_earlier_notebooks_that_finished_and_still_hold(tmp_path):
    ours = study(tmp_path / "a.yaml", "notebooks: [4]")
    earlier = {
        "01_data_prep": (0, "completed"),
        "02_pretraining": (1, "completed"),
        "09_calibrated_predictions": (0, "pending"),
    }
    for stem, (seed, status) in earlier.items():
        about = {"notebook": stem, "study": str(ours.path), "parameters": {"seed": seed}}
        files.write(tmp_path / f"out/{stem}.h5", "tree", {}, about)
        cells = [{"metadata": {"papermill": {"status": status}}}]
        (tmp_path / f"out/{stem}.ipynb").write_text(json.dumps({"cells": cells}))
    assert still_valid(ours, tmp_path / "out") == [tmp_path / "out/01_data_prep.ipynb"]
