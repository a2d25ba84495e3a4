"""Refuse, as soon as the data is read, what a later notebook would refuse only after the long work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from icflib.errors import InputError
from icflib.study import parameters
from icflib.study.surrogates import chosen_method

if TYPE_CHECKING:
    from icflib.data.dataset import Dataset
    from icflib.data.scaling import Scaling
    from icflib.study.stage import Stage

NEED_SHOTS = {3, 4, 5, 9}
NEED_EARLIER = {
    3: {2: "surrogate"},
    4: {3: "sweep"},
    5: {4: "selection"},
    8: {2: "surrogate"},
    9: {2: "surrogate"},
}


def check_limits(stage: Stage, sims: Dataset, scaling: Scaling, shots: Dataset | None) -> None:
    """Check the data and the parameters against each notebook that is planned."""
    planned, given = set(stage.planned), dict[str, Any]()
    for notebook in stage.available.values():
        given |= parameters.defaults(notebook)
    given |= stage.asked
    for place, number in enumerate(stage.planned):
        for earlier, result in NEED_EARLIER.get(number, {}).items():
            if earlier not in stage.planned[:place] and not stage.path(result).exists():
                raise InputError(f"Notebook {number:02d} needs {earlier:02d} before it in `notebooks`.")
    if 8 in planned and given["simulations"]:
        raise InputError("Notebook 08 is for the built-in implosion. Leave it out of this study.")
    if 2 in planned:
        chosen_method(given["surrogate_method"], stage.asked)
    if not planned & NEED_SHOTS:
        return
    if shots is None:
        raise InputError(f"Notebook {min(planned & NEED_SHOTS):02d} needs `experiments` in the study.")
    # Imported here, so that the stored data does not depend on this code.
    from icflib.transfer import protocols
    from icflib.transfer.adaptation import check

    if 9 in planned:
        check(scaling, shots, "auto", unmeasured=given["unmeasured"])
        for training, count in given.get("calibration_splits", {}).items():
            protocols.random_splits(len(shots), int(training), count)
    if 3 in planned:
        check(scaling, shots, "graph", unmeasured=given["unmeasured"])
        keys = "leave_out", "train_shots", "splits", "first_split"
        splits = protocols.choose(len(shots), *(given[f"sweep_{key}"] for key in keys))
        if 2 in planned and not given["surrogate"] and given["pretrain_alphas"]:
            _check_grid(given, scaling, len(sims), len(shots), splits)


def _check_grid(given: dict[str, Any], scaling: Scaling, sims: int, shots: int, splits: list[Any]) -> None:
    """Against an untrained network of the size that notebook 02 will choose."""
    from icflib.runtime import choose_device
    from icflib.surrogate.recipe import Recipe
    from icflib.surrogate.surrogate import Surrogate
    from icflib.surrogate.tokens import Tokens
    from icflib.surrogate.transformer import build
    from icflib.transfer.finetune.grid import Grid
    from icflib.transfer.finetune.sweep import _check

    size, alphas = (
        Recipe.choose(sims, choose_device(given["device"]), given["size"]).size,
        given["pretrain_alphas"],
    )
    untrained = Surrogate(scaling, size, dict.fromkeys(alphas, build(Tokens(scaling), size, 0)), alphas[0])
    _check(shots, splits, Grid.of(untrained, given["sweep_grid"]))
