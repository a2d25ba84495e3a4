"""The paper's method: select a setting by cross-validation, and fine-tune with it on all the shots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from icflib.data.dataset import Dataset
from icflib.model.prediction import Spread
from icflib.runtime import one_thread, side_by_side
from icflib.surrogate.surrogate import Surrogate
from icflib.transfer.finetune.adapted import AdaptedModel, Tuned
from icflib.transfer.finetune.engine import FineTuningRun, Stack, Tails, tails_of
from icflib.transfer.finetune.grid import Setting, cautious
from icflib.transfer.finetune.selection import select
from icflib.transfer.finetune.sweep import Sweep
from icflib.transfer.finetune.target import Target, targets
from icflib.transfer.protocols import folds


def selected_models(surrogate: Surrogate, shots: Dataset, sweep: Sweep, rule: str) -> list[AdaptedModel]:
    """For each split, the setting that `rule` selects, refitted on all of the split's training shots."""
    fallback = cautious(surrogate)
    settings = [
        {kind: select(sweep.grid, errors[index], rule, fallback) for kind, errors in sweep.validation.items()}
        for index in range(len(sweep.splits))
    ]
    return refit(surrogate, shots, [split.train for split in sweep.splits], settings)


@one_thread()
def tune(
    tails: Tails,
    found: Mapping[str, Target],
    rows: Sequence[tuple[int, ...]],
    settings: Sequence[Mapping[str, Setting]],
) -> dict[tuple[str, Setting, tuple[int, ...]], Tuned]:
    """Fine-tune once for each distinct kind, setting and set of rows. Those that can be are stacked."""
    groups: dict[tuple[str, Setting, int], dict[tuple[int, ...], None]] = defaultdict(dict)
    for train, each in zip(rows, settings):
        for kind, setting in each.items():
            groups[kind, setting, len(train)][train] = None

    def work(group: tuple[str, Setting, int]) -> dict[tuple[str, Setting, tuple[int, ...]], Tuned]:
        (kind, setting, count), trains, done = group, list(groups[group]), {}
        tail = tails(setting.alpha, setting.layer, found[kind])
        size = tail.runs_at_once(count)
        for some in (trains[start : start + size] for start in range(0, len(trains), size)):
            stack = Stack(tail, [FineTuningRun(setting.rate, setting.loss, train) for train in some])
            stack.advance_to(setting.epochs)
            gain, offset = stack.corrections()(setting.bias, setting.spread)
            for index, train in enumerate(some):
                weights = stack.layer.weights_of(index)
                done[kind, setting, train] = Tuned(setting, weights, gain[index, 0], offset[index, 0])
        return done

    device = next(iter(found.values())).u.device
    return {key: tuned for done in side_by_side(work, groups, device) for key, tuned in done.items()}


def refit(
    surrogate: Surrogate,
    shots: Dataset,
    rows: Sequence[tuple[int, ...]],
    settings: Sequence[Mapping[str, Setting]],
) -> list[AdaptedModel]:
    """One model, without a spread, for each set of training `rows` and its `settings` by kind of output."""
    tuned = tune(tails_of(surrogate), targets(surrogate, shots), rows, settings)
    return [
        AdaptedModel(surrogate, {kind: tuned[kind, setting, train] for kind, setting in each.items()})
        for train, each in zip(rows, settings)
    ]


def validation_spread(model: AdaptedModel, shots: Dataset) -> dict[str, Spread]:
    """The spread of the errors that the model's settings make on each shot when they have not seen it.

    A lone shot has only the unadapted surrogate's error to offer. An output that no shot measured gets
    the whole spread of the simulations.
    """
    scaling, splits = model.scaling, folds(range(len(shots)))
    actual, bars, u = scaling.scale_outputs(shots), scaling.scale_errors(shots), model.scaled_inputs(shots)
    guess = model.surrogate.centre(u, list(actual))
    trains = [split.train for split in splits]
    for split, other in zip(splits, refit(model.surrogate, shots, trains, [model.settings] * len(splits))):
        for name, values in other.centre(u[list(split.test)], list(actual)).items():
            guess[name][list(split.test)] = values
    spread = {}
    for name, field in scaling.fields.items():
        residuals = actual[name] - guess[name]
        spread[name] = Spread.from_residuals(residuals, bars[name])
        if residuals.isnan().all():
            whole = torch.full((1, *field.shape), field.variance**0.5, dtype=torch.float64)
            spread[name] = Spread(whole, whole * 0, spread[name].residuals)
    return spread
