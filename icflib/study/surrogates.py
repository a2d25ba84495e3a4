"""Which model of the simulations a study makes, and whether a stored one may stand in for it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from icflib.data import files, provenance
from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.model.base import Model

PAPERS_NOTEBOOKS = {3, 4, 5, 8}  # which need the transformer


def chosen_method(method: str, asked: Mapping[str, Any]) -> str:
    """`emulate` for a study of a user's own data that asks for nothing of the paper's; else `pretrain`."""
    notebooks = sorted(PAPERS_NOTEBOOKS & {*asked.get("notebooks", ())})
    settings = [name for name in asked if name == "size" or name.startswith(("pretrain_", "sweep_"))]
    if method == "emulate" and (notebooks or settings):
        what = f"Notebook {notebooks[0]:02d}" if notebooks else f"`{settings[0]}`"
        raise InputError(f"{what} is for the paper's transformer, but `surrogate_method` is emulate.")
    if method != "auto":
        return method
    return "emulate" if asked.get("simulations") and not notebooks and not settings else "pretrain"


def is_transformer(model: Model) -> bool:
    return hasattr(model, "networks") and hasattr(model, "tokens")


def transformer(model: Model) -> Any:
    """The study's surrogate, for a notebook that needs the paper's."""
    if not is_transformer(model):
        raise InputError(
            "This notebook needs the paper's transformer, and surrogate.h5 holds another model. "
            "Run notebook 02 again with `surrogate_method: pretrain` and no `surrogate`."
        )
    return model


def reused(model: Any, sims: Dataset, log: Mapping[str, bool], source: Path) -> Model:
    """The model of the simulations within a stored one, provided that it is of these very simulations."""
    while inner := getattr(model, "base", None) or getattr(model, "surrogate", None):
        model = inner
    scaling, anew = model.scaling, "Leave `surrogate` out to make a new one."
    for name, unit in scaling.units.items():
        if unit and unit != (ours := sims.units.get(name)):
            raise InputError(
                f"{source} has {name!r} in {unit}, but the simulations are in {ours or 'no stated unit'}. "
                "Declare the same unit, or leave `surrogate` out to make a new one."
            )
    made_from = getattr(model, "record", {}).get("simulations")
    if made_from != provenance.simulations_digest(sims) and made_from != files.digest(
        [sims.inputs, sims.outputs]
    ):
        raise InputError(f"{source} was not made from these simulations. {anew}")
    for name, axes in scaling.axes.items():
        if files.digest(axes) != files.digest(sims.axes.get(name)):
            raise InputError(f"{source} has {name!r} on other axes than the simulations. {anew}")
    fields = {**scaling.inputs, **scaling.fields}
    if other := [name for name in log if name in fields and fields[name].log != log[name]]:
        raise InputError(f"{source} was made with another `log` for {other[0]!r}. {anew}")
    model.scaling = replace(scaling, units=dict(sims.units), axes=dict(sims.axes))  # any that it lacked
    return model
