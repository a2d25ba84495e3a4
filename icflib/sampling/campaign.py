"""A campaign: choose where to run a slow simulator, keep every result, and fit an emulator to them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.errors import InputError
from icflib.model.space import SAME, Constraint, Space, names
from icflib.sampling.calls import Result, Simulator, as_finished
from icflib.sampling.store import DONE, FAILED, PENDING, Ledger, Store, arrays, flaw

if TYPE_CHECKING:  # torch is imported late, so that the many short jobs that only tell start quickly
    from icflib.emulator.emulator import Emulator
    from icflib.sampling.proposal import Proposal

MAX_RUNS = 5000  # a Gaussian process costs the cube of this
MAX_VALUES = 50_000_000  # of all runs together: they are held in memory, and rewritten with each result
MIN_RUNS = 6  # for an emulator


class Campaign:
    """The runs in the file `path`, which is created if need be. With `path=None` nothing is stored.

    A new campaign needs `bounds`; `log`, `constraint` and the rest are described in docs/sampling.md.
    An existing one needs only its path, and its constraint if it had one.
    """

    def __init__(
        self,
        path: str | Path | None,
        bounds: Mapping[str, Any] | None = None,
        log: Sequence[str] | None = None,
        seed: int | None = None,
        *,
        log_outputs: Sequence[str] | None = None,
        constraint: Constraint | None = None,
        device: str = "auto",
    ) -> None:
        self.store, self.device = Store(path), device
        if seed is not None:
            _whole("seed", seed, 0, 2**63 - 1)
        if self.store.path is None or not self.store.path.exists():
            if bounds is None:
                raise InputError(f"There is no campaign at {path}. Give `bounds` to start one.")
            new = Space(bounds, () if log is None else log, constraint)
            self.store.create(Ledger(new.bounds, new.log, [], int(seed or 0), False, np.zeros((0, len(new)))))
        ledger = self.store.read()
        self._check_same(ledger, bounds, log, seed)
        self.space = Space(ledger.bounds, ledger.log, constraint)
        logged = ledger.log_outputs if log_outputs is None else names(log_outputs)
        if logged != ledger.log_outputs or (constraint is not None and not ledger.constrained):
            with self.store.changing() as ledger:
                ledger.log_outputs, ledger.constrained = logged, ledger.constrained or constraint is not None

    def _check_same(self, ledger: Ledger, bounds: Any, log: Any, seed: int | None) -> None:
        given = Space(ledger.bounds if bounds is None else bounds, () if log is None else log)
        asked = {"bounds": given.bounds, "log": None if log is None else sorted(given.log), "seed": seed}
        stored = {"bounds": ledger.bounds, "log": sorted(ledger.log), "seed": ledger.seed}
        for name, value in asked.items():
            if value is not None and value != stored[name]:
                raise InputError(
                    f"{self.store.path} was started with {name} {stored[name]}, not {value}. Leave `{name}` "
                    "out to continue it, or start a new file and tell it this campaign's `data`."
                )

    def __len__(self) -> int:
        return len(self.store.read().status)

    def __repr__(self) -> str:
        status = self.store.read().status
        return f"Campaign({', '.join(f'{status.count(kind)} {kind}' for kind in (DONE, FAILED, PENDING))})"

    @property
    def data(self) -> Dataset:
        """The runs that succeeded, in the order in which they were chosen."""
        return self._data(self.store.read())

    def _data(self, ledger: Ledger) -> Dataset:
        rows = ledger.rows(DONE)
        outputs = {name: values[rows] for name, values in ledger.outputs.items()}
        axes = {name: axes for name, axes in ledger.axes.items() if name in outputs}
        return Dataset(self.space.named(ledger.inputs[rows]), outputs, units=dict(ledger.units), axes=axes)

    @property
    def pending(self) -> dict[str, np.ndarray]:
        """The points that were asked for and have no result yet."""
        ledger = self.store.read()
        return self.space.named(ledger.inputs[ledger.rows(PENDING)])

    @property
    def failures(self) -> list[tuple[dict[str, float], str]]:
        """Each failed run's point and reason."""
        ledger = self.store.read()
        return [(self.space.point(ledger.inputs[row]), ledger.reasons[row]) for row in ledger.rows(FAILED)]

    def _proposal(self) -> Proposal:
        from icflib.runtime import choose_device
        from icflib.sampling.proposal import Proposal

        ledger = self.store.read()
        if ledger.constrained and self.space.constraint is None:
            raise InputError(
                f"{self.store.path} has a constraint, and a file cannot hold code. Give `constraint` again."
            )
        return Proposal(self.space, ledger, choose_device(self.device))

    def _check_size(self, runs: int) -> None:
        values = sum(math.prod(y.shape[1:]) for y in self.store.read().outputs.values())
        if runs > MAX_RUNS:
            raise InputError(f"A campaign takes up to {MAX_RUNS} runs; this would have {runs}.")
        if runs * values > MAX_VALUES:
            raise InputError(
                f"{runs} runs of {values:,} values pass a campaign's limit of {MAX_VALUES:,} values. "
                f"Stay within {MAX_VALUES // values} runs, or start a campaign with coarser outputs."
            )

    def ask(self, count: int = 1, among: Any = None) -> dict[str, np.ndarray]:
        """The next `count` points, which are pending until told. Earlier pending points are allowed for.

        `among` limits the choice to given points; if they run out, fewer are returned.
        """
        with self.store.lock("ask"):
            _whole("count", count, 1, MAX_RUNS)
            self._check_size(len(self) + count)
            proposal, pool = self._proposal(), None if among is None else self.space.matrix(among)
            x = proposal.points(count, self._data(proposal.ledger), pool)
            with self.store.changing() as ledger:
                ledger.add(x)
        return self.space.named(x)

    def tell(self, points: Any, outputs: Any = None, failed: str | Sequence[str] = "") -> None:
        """Record results, in any order, whether or not they were asked for. A Dataset brings its own outputs.

        A run has failed if an output is NaN or infinite, or if `failed` gives a reason (one, or one a run).
        Telling the same result again changes nothing. If anything is refused, nothing is recorded.
        """
        x, given = self.space.matrix(points), points if isinstance(points, Dataset) else None
        reasons = [failed] * len(x) if isinstance(failed, str) else list(failed)
        if len(reasons) != len(x) or not all(isinstance(reason, str) for reason in reasons):
            raise InputError(f"`failed` is one reason, or {len(x)} with '' for each run that succeeded.")
        for row, column in np.argwhere(self.space.outside(x))[:1]:
            name, ends = list(self.space.bounds.items())[column]
            raise InputError(
                f"Row {row + 1}: {name!r} is {x[row, column]:g}, outside {ends}. Check its unit."
            )
        single = given is None and np.ndim(points[next(iter(self.space.bounds))]) == 0
        results = _by_run(given.outputs if given is not None and outputs is None else outputs, len(x), single)
        with self.store.changing() as ledger:
            for row, (result, reason) in enumerate(zip(results, reasons)):
                reason = reason or flaw(result)
                if not reason and (misfit := ledger.misfit(result)):
                    raise InputError(f"Row {row + 1}: {misfit}.")
                self._record(ledger, x[row], result, reason)
            if given is not None and outputs is None:
                ledger.units, ledger.axes = {**given.units, **ledger.units}, {**given.axes, **ledger.axes}

    def _matches(self, ledger: Ledger, point: np.ndarray) -> list[int]:
        """The runs at this point, the nearest first."""
        distance = abs(self.space.to_unit(ledger.inputs) - self.space.to_unit(point)).max(axis=1)
        return sorted(np.flatnonzero(distance <= SAME).tolist(), key=lambda row: distance[row])

    def _record(self, ledger: Ledger, point: np.ndarray, result: dict[str, np.ndarray], reason: str) -> None:
        rows = self._matches(ledger, point)
        done = [row for row in rows if ledger.status[row] == DONE]
        if done and done[0] == rows[0] and (reason or any(ledger.holds(row, result) for row in done)):
            return
        row = next((row for row in rows if ledger.status[row] != DONE), len(ledger.status))
        if row == len(ledger.status):
            ledger.add(point[None])
        ledger.inputs[row] = point
        ledger.record(row, result, reason)

    def retry(self) -> None:
        """Make every failed run pending again, as after mending the simulator."""
        with self.store.changing() as ledger:
            for row in ledger.rows(FAILED):
                ledger.status[row], ledger.reasons[row] = PENDING, ""

    def cancel(self, points: Any) -> None:
        """Forget those of these points that are pending."""
        with self.store.changing() as ledger:
            rows = [row for point in self.space.matrix(points) for row in self._matches(ledger, point)]
            ledger.remove(np.intersect1d(rows, ledger.rows(PENDING)))

    def run(
        self,
        simulator: Simulator | Dataset,
        budget: int,
        *,
        tolerance: float | None = None,
        batch: int | None = None,
        executor: Executor | None = None,
        time_limit: float | None = None,
    ) -> Campaign:
        """Run what is pending, then new points until the campaign holds `budget` runs, failures included.

        `simulator` maps one point to its outputs, or is a pool of finished runs to choose from. The campaign
        stops early once every output's `Emulator.error` is below `tolerance`. `batch` points are chosen at a
        time and handed to `executor`. A `time_limit`, in seconds, gives each run a process of its own.
        """
        from icflib.runtime import progress
        from icflib.sampling.proposal import starting_runs

        _check_run(simulator, budget, batch, {"tolerance": tolerance, "time_limit": time_limit})
        pool, start = simulator if isinstance(simulator, Dataset) else None, starting_runs(self.space)
        if pool is not None and not self.space.allows(self.space.matrix(pool)).any():
            raise InputError(
                f"None of the pool's {len(pool)} runs is allowed by the bounds {self.space.bounds} "
                "and any constraint. Check their units."
            )
        refusal = "another process is running this campaign. Give that one an executor, or use ask and tell."
        with self.store.lock("run", refusal), progress(budget, "Campaign", min(budget, len(self))) as meter:
            self._finish(self.pending, simulator, executor, time_limit)
            while (left := budget - (runs := len(self))) > 0:
                if tolerance and len(self.data) >= start and max(self.fit().error.values()) <= tolerance:
                    break
                self._check_size(budget)
                points = self.ask(min(left, batch or max(start - runs, 8, runs // 7)), pool)
                self._finish(points, simulator, executor, time_limit)
                meter.update(len(self) - runs)
                if len(self) == runs or (len(self) >= start and not len(self.data)):
                    break
        if self.failures and not len(self.data):
            raise InputError(
                f"All {len(self.failures)} runs failed; the last because {self.failures[-1][1]}. "
                "Mend the simulator, then call `retry()` and `run` again."
            )
        return self

    def _finish(
        self, points: Any, simulator: Simulator | Dataset, executor: Executor | None, time_limit: float | None
    ) -> None:
        x = self.space.matrix(points)
        if isinstance(simulator, Dataset):
            rows = {row.tobytes(): index for index, row in enumerate(self.space.matrix(simulator))}
            self.tell(simulator[[rows[row.tobytes()] for row in x if row.tobytes() in rows]])
            return
        for ready in as_finished(simulator, [self.space.point(row) for row in x], executor, time_limit):
            self._keep(x, ready)

    def _keep(self, x: np.ndarray, ready: list[tuple[int, Result]]) -> None:
        with self.store.changing() as ledger:
            for index, (result, reason) in ready:
                self._record(ledger, x[index], result, reason or flaw(result) or ledger.misfit(result))

    def fit(self, effort: float = 1.0) -> Emulator:
        """An emulator of the finished runs. `effort` scales how long it trains."""
        from icflib.emulator.emulator import Emulator
        from icflib.emulator.targets import TrainingSet

        _positive("effort", effort)
        proposal = self._proposal()
        data = self._data(proposal.ledger)
        if len(data) < MIN_RUNS:
            raise InputError(f"An emulator takes {MIN_RUNS} or more finished runs; this is {self}.")
        self._check_size(len(data))
        training = TrainingSet.of(self.space, data, proposal.ledger.log_outputs, proposal.device)
        return Emulator.fit(training, proposal.reference(), proposal.rng, effort)


def _by_run(outputs: Any, count: int, single: bool) -> list[dict[str, np.ndarray]]:
    """Split outputs into one mapping a run. The outputs of a `single` point have no axis of runs."""
    if outputs is not None and not hasattr(outputs, "items"):
        raise InputError("Give the outputs by name, such as {'spectrum': spectra}.")
    columns = {n: y[None] if single else y for n, y in arrays({} if outputs is None else outputs).items()}
    for name, values in columns.items():
        if values.shape[:1] != (count,):
            raise InputError(
                f"{name!r} has the shape {values.shape}, but needs a row for each of {count} points."
            )
    return [{name: values[row] for name, values in columns.items()} for row in range(count)]


def _whole(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}; got {value!r}.")


def _positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive number; got {value!r}.")


def _check_run(simulator: Any, budget: int, batch: int | None, optional: Mapping[str, Any]) -> None:
    if not (callable(simulator) or (isinstance(simulator, Dataset) and simulator.outputs)):
        raise InputError(f"The simulator must be a function, or a Dataset with outputs; got {simulator!r}.")
    _whole("budget", budget, 1, MAX_RUNS)
    _whole("batch", 1 if batch is None else batch, 1, MAX_RUNS)
    for name, value in optional.items():
        _positive(name, 1 if value is None else value)
