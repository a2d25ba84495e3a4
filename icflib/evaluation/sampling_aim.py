"""Does a campaign aimed at the shots need fewer runs? On the built-in implosion's scalars, all synthetic.

python -m icflib.evaluation.sampling_aim outputs/aim [GAP ...]
"""

import json
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import icflib
from icflib.data import files
from icflib.data.checkpoints import Checkpoint
from icflib.data.dataset import Dataset
from icflib.data.scaling import Scaling
from icflib.evaluation.trials import Trial, only_scalars, ratio
from icflib.model.base import Model
from icflib.model.metrics import squared_errors
from icflib.model.space import Space
from icflib.physics import gaps, implosion
from icflib.runtime import report
from icflib.sampling.campaign import Campaign

SHOTS, DESIGNS = 9, 200
DESIGN_SEEDS = 2_000_000  # added to a trial's seed, so that the designs are not its test shots
LOGGED = ["xray_emission", "neutron_yield"]

simulate = partial(implosion.simulate, image=False)


def simulated(points: Any) -> Dataset:
    return Dataset(dict(points), simulate(points), synthetic=True)


@cache
def _units() -> Scaling:
    """Errors are in units of each output's variance over the whole box, after any logarithm."""
    space = Space(implosion.BOUNDS)
    runs = simulated(space.named(space.sobol(4096, 0)))
    return Scaling.fit(runs, {name: name in LOGGED for name in runs.outputs})


def mean_squared_error(model: Model, truth: Dataset) -> float:
    predicted = _units().scale_outputs(Dataset(truth.inputs, model.predict(truth.inputs).mean))
    return float(np.mean(list(squared_errors(_units(), predicted, _units().scale_outputs(truth)).values())))


@dataclass
class AimComparison:
    """Every arm has the same emulator, at the same `effort`, and the same `adapt`."""

    folder: Path | None = None
    runs: int = 200
    control_runs: int = 600
    controls: int = 3  # Sobol designs. They know nothing of the shots, so the trials take turns to share them
    effort: float = 1.0

    def __post_init__(self) -> None:
        self._emulators: dict[tuple[int, int], Model] = {}

    def _kept(self, name: str, work: Callable[[], Any]) -> Any:
        job = [self.runs, self.control_runs, self.controls, self.effort]
        checkpoint = Checkpoint(self.folder and self.folder / "checkpoints", name, job)
        if (result := checkpoint.load()) is None:
            checkpoint.save(result := work())
        return result

    def sobol(self, runs: int, seed: int) -> Model:
        if (runs, seed) not in self._emulators:
            campaign = Campaign(None, implosion.BOUNDS, seed=seed, log_outputs=LOGGED)
            campaign.tell(simulated(campaign.space.named(campaign.space.sobol(runs, [seed, 0]))))
            self._emulators[runs, seed] = campaign.fit(self.effort)
        return self._emulators[runs, seed]

    def aimed(self, trial: Trial) -> Model:
        designs = gaps.experiments(trial.gap, DESIGNS, trial.seed + DESIGN_SEEDS)[0].inputs
        campaign = Campaign(None, implosion.BOUNDS, seed=trial.seed, log_outputs=LOGGED)
        return campaign.run(simulate, self.runs, aim=only_scalars(trial.train), designs=designs).fit(
            self.effort
        )

    def trial(self, gap: str, seed: int) -> dict[str, dict[str, float]]:
        """By arm: the adapted model's `error` from the test shots' truth, and the `emulator`'s own error.

        The second is from the simulator, at the inputs that the test shots really had on average.
        """

        def work() -> dict[str, dict[str, float]]:
            trial, shift = Trial(gap, SHOTS, seed), gaps.SHIFT if gap in ("parameter", "campaign") else {}
            truth = only_scalars(trial.truth[SHOTS:])
            there = simulated({name: x + shift.get(name, 0.0) for name, x in truth.inputs.items()})
            arms = {f"aimed {self.runs}": self.aimed(trial)}
            arms |= {
                f"sobol {n}": self.sobol(n, seed % self.controls) for n in (self.runs, self.control_runs)
            }
            return {
                arm: {
                    "error": mean_squared_error(
                        icflib.adapt(base, only_scalars(trial.train), validate=False), truth
                    ),
                    "emulator": mean_squared_error(base, there),
                }
                for arm, base in arms.items()
            }

        with warnings.catch_warnings(action="ignore"):  # `adapt`'s remarks on single shots
            found = self._kept(f"{gap}-{seed}", work)
        report(f"  {gap} gap, seed {seed}: " + ", ".join(f"{a} {e['error']:.2e}" for a, e in found.items()))
        return found

    def summary(self, gap: str, seeds: Sequence[int]) -> dict[str, Any]:
        """Each arm's errors by trial, the emulator's share of their mean, and the ratios to the control."""
        trials, arms = [self.trial(gap, seed) for seed in seeds], dict[str, dict[str, Any]]()
        for arm in trials[0]:
            errors = {key: [trial[arm][key] for trial in trials] for key in ("error", "emulator")}
            means = {f"mean_{key}": float(np.mean(values)) for key, values in errors.items()}
            arms[arm] = {**errors, **means, "emulator_share": means["mean_emulator"] / means["mean_error"]}
        ours, control = arms[f"aimed {self.runs}"], arms[f"sobol {self.control_runs}"]
        return {
            "arms": arms,
            "aimed_over_control": {k: ratio(ours[k], control[k]) for k in ("error", "emulator")},
        }


def measure_aim(
    folder: str | Path,
    gap_kinds: Sequence[str] = ("parameter",),
    seeds: Sequence[int] = range(100, 110),
    **settings: Any,
) -> dict[str, Any]:
    """Run the comparison, resuming from `folder`, and write `aim.json` there."""
    comparison = AimComparison(Path(folder), **settings)
    found = {
        "synthetic": True,
        "seeds": list(seeds),
        "effort": comparison.effort,
        "controls": comparison.controls,
    }
    found["gaps"] = {gap: comparison.summary(gap, seeds) for gap in gap_kinds}
    with files.replacing(Path(folder, "aim.json")) as scratch:
        scratch.write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
    return found


if __name__ == "__main__":
    measure_aim(sys.argv[1], sys.argv[2:] or ["parameter"])
