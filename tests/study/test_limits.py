import pytest

import icflib
from icflib.study import Stage, check_limits


@pytest.mark.parametrize(
    ("shots", "study", "message"),
    [
        (0, {"notebooks": [1, 2, 9]}, "Notebook 09 needs `experiments`"),
        (5000, {"notebooks": [1, 2, 9]}, "5,?000"),
        (2001, {"notebooks": [1, 2, 3]}, "2,000"),
        (5, {"notebooks": [1, 2, 4]}, "Notebook 04 needs 03"),
        (5, {"notebooks": [1, 2, 8], "simulations": "sims.csv"}, "built-in implosion"),
        (5, {"notebooks": [1, 2, 3], "sweep_train_shots": 5}, "cannot train on 5"),
        (5, {"notebooks": [1, 2, 9], "calibration_splits": {9: 10}}, "cannot train on 9"),
        (5, {"notebooks": [1, 2, 3], "sweep_grid": {"layers": [7]}}, "layers 1 to 3"),
        (5, {"notebooks": [1, 2, 3], "sweep_grid": {"rate": [1]}}, "no axis 'rate'"),
        (5, {"notebooks": [1, 2, 3, 4, 9], "sweep_grid": {"layers": [7]}, "size": "paper"}, None),
    ],
)
def test_what_a_later_notebook_would_refuse_is_refused_in_the_first(toy, tmp_path, shots, study, message):
    cell = "# Parameters\n" + "\n".join(f"{name} = {value!r}" for name, value in study.items())
    stage, sims = Stage(1, {"output_dir": tmp_path, "In": [cell], **study}), toy(50)
    arguments = stage, sims, icflib.Scaling.fit(sims), toy(shots, 1) if shots else None
    if message is None:
        assert check_limits(*arguments) is None
        return
    with pytest.raises(icflib.InputError, match=message):
        check_limits(*arguments)
