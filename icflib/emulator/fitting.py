"""`emulate`: the most accurate model that we can make of a table of simulations.

1. Each output is scaled and reduced to principal components (`targets`).
2. Four candidates learn those: a linear trend, small networks (`ensemble`), Gaussian processes
   (`gaussian_process`), and the networks corrected by the processes.
3. Each candidate predicts runs that it has not seen, and those errors set its weight (`blend`).
4. The blend's held-out errors give the error bars (`uncertainty`).

The networks learn from every run. Everything else uses at most `MOST_SCORED` runs, so its cost is bounded.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, nan
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.placeholders import without_placeholders
from icflib.data.provenance import simulations_digest
from icflib.data.scaling import Scaling
from icflib.emulator import blend
from icflib.emulator.blend import CORRECTED, EXPECTED, FITTED, LINEAR, NETWORKS, PROCESS, UNSEEN
from icflib.emulator.emulator import Emulator, FieldGroup
from icflib.emulator.ensemble import EnsemblePlan, NetworkEnsemble
from icflib.emulator.gaussian_process import GaussianProcess, distances_in_pieces
from icflib.emulator.targets import TrainingSet
from icflib.emulator.uncertainty import Distance, ErrorModel, HeldOutRuns, error_lengths, moved
from icflib.errors import InputError
from icflib.runtime import choose_device, device_for, one_thread, side_by_side

MOST_SCORED = 3000
LEAST_RUNS = 6
ITERATIONS = 110  # of a kernel's optimiser
PILOT = 0.15  # the share of the networks' steps that comes before the processes
HOPELESS = 40  # networks stop there if their squared error is this many times the processes', in every field
MOST_RECORDED = 2000
KERNEL_STEPS = (
    1500,
    3000,
)  # a group has three kernels up to the first number of runs, and two up to the next
FEW_RUNS, PROBES = 400, 600  # processes of more runs are made sparse, and checked at so many other points
SPARSE_ERROR = 0.4  # the most that this may move the mean, in standard deviations of its error
OTHER_ORDERS = (1, 4)  # of the Matérn kernel, to try beside 2


def emulate(
    sims: Dataset,
    *,
    seed: int = 0,
    log: Mapping[str, bool] | None = None,
    device: str | torch.device = "auto",
    effort: float = 1.0,
) -> Emulator:
    """Fit an emulator. `log` overrides which quantities are logged, and `effort` scales the training."""
    if not isinstance(sims, Dataset):
        raise InputError(f"`emulate` takes a Dataset, such as `read` returns, not a {type(sims).__name__}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed is {seed!r}; give a whole number that is not negative.")
    clean = without_placeholders(sims)
    emulator = fit_emulator(Scaling.fit(clean, log), clean, seed=seed, effort=effort, device=device)
    emulator.record["simulations"] = simulations_digest(sims)
    return emulator


@one_thread()
@torch.enable_grad()
def fit_emulator(
    scaling: Scaling,
    data: Dataset,
    reference: Tensor | None = None,
    *,
    seed: Any = 0,
    effort: float = 1.0,
    device: str | torch.device = "auto",
) -> Emulator:
    """`reference` holds the scaled inputs at which errors matter, if those are not spread as the runs are."""
    if not isinstance(effort, Real) or not 0 < effort < inf:
        raise InputError(f"`effort` must be a positive number; got {effort!r}.")
    rng, home = np.random.default_rng(seed), choose_device(device)
    where = device_for(EnsemblePlan.for_table(len(data), effort).operations, home)
    training = TrainingSet.of(scaling, data, where, MOST_SCORED, rng)
    emulator = EmulatorFit(training, rng, float(effort)).emulator(
        None if reference is None else reference.to(where)
    )
    return emulator if where == home else Emulator.from_state(emulator.state(), home)


ProcessFits = list[tuple[GaussianProcess, Tensor]]  # for each fold, a process and its leave-one-out variances


class EmulatorFit:
    """The stages of one fit. `u` and `y` are the inputs and the coefficients of the scored runs."""

    def __init__(self, training: TrainingSet, rng: np.random.Generator, effort: float) -> None:
        self.training, self.targets, self.rng = training, training.targets, rng
        self.u, self.y = training.u[: training.scored], training.coefficients[: training.scored]
        for name, values in training.values.items():
            if (count := int(values.isfinite().any(1).sum())) < LEAST_RUNS:
                raise InputError(
                    f"{name!r} has values at {count} distinct inputs, and an emulator needs {LEAST_RUNS}."
                )
        trends = [blend.linear_trend(self.u, self.y[:, own]) for own in self.targets.columns.values()]
        self.linear, self.by_trend = (torch.cat(parts, -1) for parts in zip(*trends))
        self.effort = effort * bool((self.y - self.by_trend[UNSEEN]).square().nanmean(0).sum() > blend.EXACT)
        self.plan = EnsemblePlan.for_table(len(training.u), self.effort)
        self.fold = torch.as_tensor(rng.permutation(len(self.u)) % self.plan.members, device=self.u.device)
        self.rows = [self.y[:, own].isfinite().any(1).nonzero()[:, 0] for _, own in self.targets.groups]

    def emulator(self, reference: Tensor | None) -> Emulator:
        """The networks get a short training first, and the rest only if they might catch up."""
        pilot = max(1, round(PILOT * self.plan.steps))
        networks = self._trained(
            NetworkEnsemble.start(self.u.shape[1], self.y.shape[1], self.plan, self.rng), pilot
        )
        filled = torch.where(self.y.isnan(), networks(self.u).mean(0), self.y)
        fits = self._processes(filled)
        guesses, solutions = self._guesses(networks, fits, filled)
        if self._networks_have_hope(guesses):
            networks = self._trained(networks, self.plan.steps - pilot)
            guesses, solutions = self._guesses(networks, fits, filled)

        weights = self._weights(guesses)
        blended, share = (weights[:, None, None] * guesses).sum(0), weights[NETWORKS] + weights[CORRECTED]
        groups, importance = [], self._importance(reference)
        for (names, columns), own, solved in zip(self.targets.groups, fits, solutions):
            solved = (weights[PROCESS:, None, columns] * solved).sum(1) / len(own)
            processes = [
                GaussianProcess(p.kernel, p.u, part) for (p, _), part in zip(own, solved) if part.any()
            ]
            errors = self._error_model(own[0][0], names, blended, importance)
            groups.append(FieldGroup(self._sparse(processes, errors), errors))
        lengths = torch.stack([error_lengths(own[0][0], self.rng) for own in fits])
        emulator = Emulator(
            scaling=self.training.scaling,
            targets=self.targets,
            linear=self.linear * weights[LINEAR],
            networks=networks if share.any() else NetworkEnsemble([]),
            share=share,
            groups=groups,
            lengths=lengths.pow(-2).mean(0).rsqrt(),
            runs=len(self.training.u),
            device=self.u.device,
            record=self._record(weights, blended[UNSEEN]),
        )
        self._estimate_errors(emulator, blended[EXPECTED], reference)
        return emulator

    def _trained(self, start: NetworkEnsemble, steps: int) -> NetworkEnsemble:
        u, y, fields = self.training.u, self.training.coefficients, list(self.targets.columns.values())
        return start.trained(u, y, fields, self.fold, replace(self.plan, steps=steps), self.rng)

    def _processes(self, filled: Tensor) -> list[ProcessFits]:
        """Each group's processes, conditioned on all the runs that have any of its fields.

        Each of several kernels is learned without one fold. In `filled`, the networks stand in for the fields
        that a run lacks.
        """
        groups, count = self.targets.groups, 1 + sum(len(self.training.u) <= most for most in KERNEL_STEPS)
        iterations = round(self.effort * ITERATIONS / len(groups) ** 0.4)
        orders = OTHER_ORDERS if iterations >= 30 else ()

        def fit(job: tuple[tuple[int, ...], np.random.Generator]) -> tuple[GaussianProcess, Tensor]:
            (group, fold), rng = job
            rows, columns = self.rows[group], groups[group][1]
            seen = np.flatnonzero((self.fold[rows] % count != fold).cpu().numpy())
            return GaussianProcess.fit(
                self.u[rows], filled[rows, columns], rng, iterations, seen if len(seen) else None, orders
            )[::2]

        jobs = list(np.ndindex(len(groups), count))
        done = side_by_side(fit, zip(jobs, self.rng.spawn(len(jobs))), self.u.device)
        return [done[start : start + count] for start in range(0, len(done), count)]

    def _guesses(
        self, networks: NetworkEnsemble, fits: list[ProcessFits], filled: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """All four candidates' guesses, and each group's solutions."""
        members, solutions = networks(self.u), []
        guesses = torch.stack([self.by_trend, *[blend.ensemble_guesses(members, self.fold)] * 3])
        for (_, columns), rows, own in zip(self.targets.groups, self.rows, fits):
            guesses[PROCESS:, :, rows, columns], solved = blend.process_guesses(
                own, filled[rows, columns], members[:, rows, columns], self.fold[rows]
            )
            solutions.append(solved)
        return guesses, solutions

    def _networks_have_hope(self, guesses: Tensor) -> bool:
        squared = (self.y - guesses[:, UNSEEN]).square().nansum(1)
        by_field = torch.stack([squared[:, own].sum(1) for own in self.targets.columns.values()], 1)
        return bool((by_field[NETWORKS] < HOPELESS * by_field[PROCESS]).any())

    def _weights(self, guesses: Tensor) -> Tensor:
        """The weight of each candidate in each column. A group's scalars choose together, others alone."""
        errors, columns = self.y - guesses[:, UNSEEN], self.targets.columns
        weights = errors.new_empty(len(errors), errors.shape[2])
        choosers: list[list[str]] = []
        for names, _ in self.targets.groups:
            scalars = [name for name in names if not self.training.scaling.fields[name].shape]
            choosers += [scalars, *([name] for name in names if name not in scalars)]
        for names in filter(None, choosers):
            for name, own in zip(names, blend.blend_weights([errors[..., columns[name]] for name in names])):
                weights[:, columns[name]] = own[:, None]
        return weights

    def _importance(self, reference: Tensor | None) -> Tensor:
        """How much of `reference` each run stands for. Chosen runs crowd where the map is hard."""
        if reference is None:
            return torch.ones_like(self.u[:, 0])
        nearest = [part.argmin(1) for part in distances_in_pieces(reference, self.u)]
        return torch.bincount(torch.cat(nearest), minlength=len(self.u)).double() + 0.01

    def _error_model(
        self, process: GaussianProcess, names: list[str], blended: Tensor, importance: Tensor
    ) -> ErrorModel:
        distance, fields, runs = Distance.fit(process, self.rng), {}, None
        for name in names:
            values = self.training.values[name]
            present = values.isfinite().any(1)
            if runs is None or not torch.equal(present, runs.present):
                runs = HeldOutRuns(distance, self.u, present, importance)
            held_out, fitted = (self.training.residuals(name, blended[way]) for way in (EXPECTED, FITTED))
            fields[name] = runs.calibrated(values, held_out, fitted)
        return ErrorModel(distance, fields)

    def _sparse(self, processes: list[GaussianProcess], errors: ErrorModel) -> list[GaussianProcess]:
        """Processes that predict faster. They are checked at the runs, and at points between and beyond."""
        if not processes or len(runs := processes[0].u) <= FEW_RUNS:
            return processes
        between = runs[torch.from_numpy(self.rng.integers(len(runs), size=min(len(runs), PROBES)))]
        points, tolerances = torch.cat([runs, moved(between, len(runs), 1, self.rng)]), []
        for name, spread in errors.spread(points, list(errors.fields)).items():
            basis = self.targets.codes[name].basis
            own = (spread.model.to(basis).norm(dim=1, keepdim=True) + 1e-15) / (basis[0].norm() + 1e-30)
            tolerances.append(own.expand(-1, len(basis)))
        tolerance = SPARSE_ERROR * (len(errors.fields) / len(processes)) ** 0.5 * torch.cat(tolerances, 1)
        return side_by_side(lambda process: process.sparse(points, tolerance), processes, runs.device)

    def _estimate_errors(self, emulator: Emulator, held_out: Tensor, reference: Tensor | None) -> None:
        """Fill in `mse` and `error`."""
        for (names, _), group in zip(self.targets.groups, emulator.groups):
            assert isinstance(group.errors, ErrorModel)
            for name in names:
                if reference is None:
                    squared = float(self.training.residuals(name, held_out).square().nanmean())
                    variance = float(group.errors.fields[name].variance.mean())
                else:
                    squared = group.errors.mean_square(name, reference)
                    variance = float(emulator.scaled(reference[:256], [name])[name].var(0).mean())
                emulator.mse[name] = squared * emulator.scaling.fields[name].span ** 2
                varied = self.targets.codes[name].basis.any()
                emulator.error[name] = (squared / max(variance, squared, 1e-30)) ** 0.5 if varied else nan

    def _record(self, weights: Tensor, held_out: Tensor) -> dict[str, Any]:
        scaling, r2, means, errors = self.training.scaling, {}, {}, {}
        for name in scaling.outputs:
            y, guess = self.training.values[name], self.targets.decode(name, held_out)
            variance = float((y - y.nanmean(0)).square().nanmean())
            r2[name] = 1 - float((y - guess).square().nanmean()) / variance if variance > 1e-24 else nan
            if not scaling.fields[name].shape:
                means[name] = scaling.fields[name].unscale(guess[:MOST_RECORDED, 0]).cpu().numpy()
                errors[name] = (y - guess)[:MOST_RECORDED, 0].cpu().numpy()
        shares = weights[:, [own.start for own in self.targets.columns.values()]].mean(1).tolist()
        parts = [f"{name} {share:.0%}" for name, share in zip(blend.NAMES, shares) if share >= 0.005]
        rows = self.training.runs[: min(len(self.u), MOST_RECORDED)]
        return {
            "chosen": f"The mean weights in the blend are: {', '.join(parts)}.",
            "held_out": {"rows": rows, "mean": means, "error": errors},
            "r2": r2,
        }
