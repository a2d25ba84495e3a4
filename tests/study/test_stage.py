import shutil
from dataclasses import replace

import pytest

import icflib
from icflib.data import provenance
from icflib.study.freshness import check_data
from icflib.study.stage import Stage


@pytest.fixture
def stage(tmp_path):
    def start(number, injected="", **values):
        namespace = {"output_dir": tmp_path, "In": [f"# Parameters\n{injected}"], **values}
        exec(injected, namespace)
        return Stage(number, namespace)

    return start


def test_a_missing_result_names_the_notebook_that_makes_it(stage):
    with pytest.raises(icflib.InputError, match="surrogate.h5 is missing: run notebook 02"):
        stage(3).load("surrogate")


def test_a_result_goes_stale_with_anything_behind_it(stage, toy, tmp_path):
    source = tmp_path / "sims.csv"
    source.write_text("first")
    stage(1, simulations=source, seed=0).save("simulations", toy(5))
    second = stage(2)
    second.load("simulations")
    second.save("surrogate", {"value": 1})
    source.write_text("first")
    assert stage(3).load("surrogate") == {"value": 1}
    with pytest.raises(icflib.InputError, match="stale: it was made with seed = 0, not 1"):
        stage(3, "seed = 1").load("surrogate")
    source.write_text("other")
    with pytest.raises(icflib.InputError, match="stale: .*sims.csv has changed"):
        stage(3).load("surrogate")
    stage(1, simulations=source).save("simulations", toy(6))
    with pytest.raises(
        icflib.InputError, match="surrogate.h5 is stale: simulations.h5 has changed.*02_pretraining"
    ):
        stage(3).load("surrogate")


def test_a_misspelt_name_from_plain_papermill_is_refused(stage):
    with pytest.raises(icflib.InputError, match="Did you mean 'sweep_grid'"):
        stage(3, "sweep_grids = 'full'")


def test_a_users_own_file_is_never_overwritten(stage, toy, tmp_path):
    toy(5).save(tmp_path / "shots.h5")
    for result in toy(3), None:
        with pytest.raises(icflib.InputError, match="choose another output_dir"):
            stage(1).save("shots", result)
    assert len(icflib.read(tmp_path / "shots.h5")) == 5


def test_a_result_goes_stale_only_with_code_that_it_used(stage, toy, monkeypatch):
    stage(1).save("simulations", toy(5))
    real = provenance._statements
    for edited in "stage.py", "style.py":
        monkeypatch.setattr(provenance, "_statements", lambda p, e=edited: "" if p.name == e else real(p))
        assert stage(2).has("simulations")
    monkeypatch.setattr(provenance, "_statements", lambda p: "" if p.name == "dataset.py" else real(p))
    with pytest.raises(icflib.InputError, match="stale: icflib/data/dataset.py has changed"):
        stage(2).load("simulations")


def test_a_parameter_deleted_from_a_study_loses_its_effect(stage, toy):
    stage(1, experiments_options={"units": {"a": "m"}}, builtin_shots=10).save("shots", toy(5))
    assert stage(9).has("shots")  # in Jupyter, nothing says what the other notebooks should have had
    assert stage(9, "notebooks = [9]\nexperiments_options = {'units': {'a': 'm'}}").has("shots")
    with pytest.raises(icflib.InputError, match="made with experiments_options = .*, not {}"):
        stage(9, "notebooks = [9]").load("shots")


def test_what_cannot_affect_a_result_leaves_it_fresh(stage, toy, tmp_path):
    for name in "sims.csv", "moved.csv", "shots.csv":
        (tmp_path / name).write_text("first")
    first = stage(1, simulations=tmp_path / "sims.csv", experiments=tmp_path / "shots.csv")
    first.save("simulations", toy(5), ignoring=["experiments*"])
    (second := stage(2)).load("simulations")
    second.save("surrogate", {})
    (tmp_path / "shots.csv").write_text("other")
    assert stage(3, f"simulations = {str(tmp_path / 'moved.csv')!r}").has("surrogate")
    stage(1).save("simulations", replace(toy(5), notes=["Read from elsewhere."]))
    assert stage(3).has("surrogate")


def test_a_change_within_a_folder_of_runs_is_noticed(stage, toy, tmp_path):
    (tmp_path / "runs/1").mkdir(parents=True)
    (tmp_path / "runs/1/out.txt").write_text("1")
    stage(1, simulations=tmp_path / "runs").save("simulations", toy(5))
    assert stage(2).has("simulations")
    (tmp_path / "runs/1").rename(tmp_path / "runs/2")
    assert not stage(2).has("simulations")


def test_predicting_from_a_model_of_older_shots_is_refused_but_not_from_a_copy(stage, toy, tmp_path):
    stage(1).save("shots", toy(5))
    (last := stage(9)).load("shots")
    last.save("model", {})
    check_data(tmp_path / "model.h5")
    stage(1).save("shots", toy(6))
    with pytest.raises(icflib.InputError, match="model.h5 is stale: .*shots.h5 has changed"):
        check_data(tmp_path / "model.h5")
    check_data(shutil.copy(tmp_path / "model.h5", tmp_path / "kept.h5"))


def test_a_study_may_reuse_its_own_surrogate(stage, surrogate, tmp_path):
    stage(2).save("surrogate", surrogate)
    stage(2, surrogate=tmp_path / "surrogate.h5").save("surrogate", surrogate)
    assert stage(3).load("surrogate").outputs == surrogate.outputs
