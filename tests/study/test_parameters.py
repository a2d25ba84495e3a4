import json
from pathlib import Path

import pytest

import icflib
from icflib.study import parameters
from icflib.study.cli import main
from icflib.study.parameters import Study

NOTEBOOKS = list(parameters.notebooks(parameters.bundled()).values())


def study(tmp_path, text, **overrides):
    path = tmp_path / "mine.yaml"
    path.write_text(text)
    return Study.read(path, overrides)


def test_values_get_their_declared_types(tmp_path):
    found = study(
        tmp_path, "notebooks: [2]\npretrain_rate: 1e-3", pretrain_alphas="[1]", pretrain_epochs="null"
    )
    assert found.parameters == {
        "pretrain_rate": 0.001,
        "pretrain_alphas": [1.0],
        "pretrain_epochs": None,
        "notebooks": [2],
    }
    assert parameters.convert({"flag": "false"}, {"flag": "bool"}, tmp_path) == {"flag": False}


def test_paths_are_relative_to_the_study_file_but_overrides_to_the_caller(tmp_path):
    (tmp_path / "sims.csv").touch()
    found = study(tmp_path, "notebooks: [1]\nsimulations: sims.csv", output_dir="out").parameters
    assert found == {
        "simulations": str(tmp_path / "sims.csv"),
        "output_dir": str(Path.cwd() / "out"),
        "notebooks": [1],
    }


def test_a_study_that_names_no_notebooks_goes_as_far_as_its_data_allows(tmp_path):
    (tmp_path / "runs").mkdir(), (tmp_path / "shots.csv").touch()
    assert study(tmp_path, "simulations: runs").parameters["notebooks"] == [1, 2]
    assert study(tmp_path, "simulations: runs\nexperiments: shots.csv").parameters["notebooks"] == [1, 2, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("notebooks: [1]\npretrain_epoch: 3", "'pretrain_epoch'. Did you mean 'pretrain_epochs'"),
        ("notebooks: [1]\nseed: many", "seed must be int"),
        ("notebooks: [1]\nseed: yes", "seed must be int"),
        ("notebooks: [1]\nseed: 1\nseed: 2", "'seed' is given twice"),
        ("notebooks: [42]", "choose from"),
        ("notebooks: [1]\nsimulations: none.csv", "none.csv, and there is no such file"),
        ("notebooks: [1]\nsimulations: ${NOT_SET_ANYWHERE}/s.csv", "environment variable NOT_SET_ANYWHERE"),
        ("notebooks: &a [1]\ninputs: *a", "aliases are not supported"),
        ("notebooks: [1", "not valid YAML"),
        ("seed: 1", "notebooks: "),
        ("simulations: mine.yaml\nsweep_grid: full", "`sweep_grid` is for notebook 3"),
        ("notebooks: [1]\nsimulations_options: {arrays: none.npz}", "none.npz, and there is no such file"),
        pytest.param("#" * 200_000, "the limit", id="huge"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(tmp_path, text, message):
    with pytest.raises(icflib.InputError, match=message) as caught:
        study(tmp_path, text)
    assert "mine.yaml" in str(caught.value)


def test_a_name_that_notebooks_share_has_one_type_and_default():
    declarations = {}
    for path in NOTEBOOKS:
        (cell,) = [
            c for c in json.loads(path.read_bytes())["cells"] if "parameters" in c["metadata"].get("tags", [])
        ]
        for line in "".join(cell["source"]).splitlines():
            name, _, rest = line.split("#")[0].strip().partition(":")
            assert declarations.setdefault(name, rest) == rest, f"{name} in {path.name}"
    assert len(declarations) > 20


def test_every_parameter_is_documented_and_every_study_uses_known_ones():
    pages = "".join(path.read_text() for path in (parameters.bundled() / "docs").glob("*.md"))
    known = parameters.catalogue(NOTEBOOKS)
    assert [name for name in known if f"`{name}`" not in pages] == []
    for path in (parameters.bundled() / "params").glob("*.yaml"):
        assert parameters._parse(path.read_bytes(), path).keys() <= {*known, "notebooks"}, path


def test_init_copies_the_notebooks_and_keeps_edited_ones(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    (tmp_path / "params/quick.yaml").write_text("notebooks: [1]")
    assert main(["init", str(tmp_path)]) == 0
    assert Study.read(tmp_path / "params/quick.yaml").notebooks == [tmp_path / "notebooks/01_data_prep.ipynb"]


def test_a_simulator_alone_runs_its_notebook_and_its_old_keys_give_the_upgrade_step(tmp_path):
    (study := tmp_path / "s.yaml").write_text("simulator: mine:run")
    assert [path.name[:2] for path in Study.read(study).notebooks] == ["13"]
    study.write_text("notebooks: [6]\nxrts_simulator: mine:run")
    with pytest.raises(icflib.InputError, match="rename `xrts_simulator` to `simulator`"):
        Study.read(study)
