"""A campaign: choose where to run a slow simulator, keep every result, and fit an emulator to them."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from icflib.data.dataset import Dataset
from icflib.errors import InputError, check_positive, check_whole, some
from icflib.model.space import Constraint, Space, names
from icflib.sampling import results
from icflib.sampling.calls import Simulator, why_unsendable
from icflib.sampling.ledger import DONE, FAILED, MISSHAPEN, OUTSIDE, PENDING, WITHDRAWN, Points
from icflib.sampling.results import MAX_RUNS, Recorder
from icflib.sampling.settings import Settings, check_simulator
from icflib.sampling.store import Store

if TYPE_CHECKING:  # torch is imported late, so that the many short jobs that only tell start quickly
    from icflib.emulator.emulator import Emulator
    from icflib.model.base import Model
    from icflib.sampling.proposal import Proposal

MAX_VALUES = 50_000_000  # of all runs together: they are held in memory, and rewritten with each result
MIN_RUNS = 6  # for an emulator
LEAST_STREAK = 16  # failures in a row, before the simulator is taken to have broken

Acquisition = Callable[["Campaign", dict[str, np.ndarray], int], Any]


class Campaign:
    """The runs in the file `path`, which is created if need be. With `path=None` nothing is stored.

    A new campaign needs `bounds`; `log`, `constraint` and the rest are described in docs/sampling.md.
    An existing one needs only its path, and its constraint if it had one. New `bounds` narrow or widen it.
    """

    def __init__(
        self,
        path: str | Path | None,
        bounds: Mapping[str, Any] | None = None,
        log: Sequence[str] | None = None,
        seed: int | None = None,
        *,
        whole: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        log_outputs: Sequence[str] | None = None,
        constraint: Constraint | None = None,
        device: str = "auto",
    ) -> None:
        self.store, self.constraint, self.device = Store(path), constraint, device
        logged = None if log_outputs is None else names(log_outputs)
        given = Settings(bounds, log, seed, names(whole), {} if units is None else units, logged, constraint)
        _warn(given.apply(self.store))

    @property
    def space(self) -> Space:
        return self.store.read().space(self.constraint)

    def __len__(self) -> int:
        """The number of runs, but for pending ones that narrower bounds have left out."""
        ledger = self.store.read()
        return len(ledger.ids) - sum(ledger.status[row] == PENDING for row in ledger.rows(OUTSIDE))

    def __repr__(self) -> str:
        count = self.store.read().states().tolist().count
        parts = [
            f"{count(DONE)} done",
            f"{count(FAILED) + count(MISSHAPEN)} failed",
            f"{count(PENDING)} pending",
        ]
        rare = {"withdrawn": count(WITHDRAWN), "outside the bounds": count(OUTSIDE)}
        return f"Campaign({', '.join([*parts, *(f'{n} {kind}' for kind, n in rare.items() if n)])})"

    @property
    def data(self) -> Dataset:
        """The runs within the bounds that succeeded, in the order in which they were chosen."""
        return self.store.read().data()

    @property
    def pending(self) -> Points:
        """The points that were asked for and have no result yet."""
        ledger = self.store.read()
        return ledger.points(ledger.rows(PENDING))

    @property
    def failures(self) -> list[tuple[dict[str, Any], str]]:
        """The point and the reason of each run that failed or was withdrawn."""
        ledger, space = self.store.read(), self.space
        return [(space.point(ledger.inputs[row]), reason) for row, reason in ledger.failures().items()]

    @property
    def runs(self) -> dict[int, dict[str, Any]]:
        """Every run by its id: its `point`, `state`, `reason` and `outputs`, whatever their shapes."""
        ledger = self.store.read()
        columns = zip(
            ledger.ids, self.space.points(ledger.inputs), ledger.states(), ledger.reasons, ledger.results
        )
        return {
            number: {"point": point, "state": state, "reason": reason, "outputs": copy.deepcopy(outputs)}
            for number, point, state, reason, outputs in columns
        }

    def _proposal(self) -> Proposal:
        from icflib.runtime import choose_device
        from icflib.sampling.proposal import Proposal

        ledger = self.store.read()
        if ledger.constrained and self.constraint is None:
            raise InputError(
                f"{self.store} has a constraint, and a file cannot hold code. Give `constraint` again."
            )
        return Proposal(ledger.space(self.constraint), ledger, choose_device(self.device))

    def _check_size(self, runs: int) -> None:
        values = sum(map(math.prod, self.store.read().shapes().values()))
        if runs > MAX_RUNS:
            raise InputError(f"A campaign takes up to {MAX_RUNS} runs; this would have {runs}.")
        if runs * values > MAX_VALUES:
            raise InputError(
                f"{runs} runs of {values:,} values pass a campaign's limit of {MAX_VALUES:,} values. "
                f"Stay within {MAX_VALUES // values} runs, or start a campaign with coarser outputs."
            )

    def _chooser(
        self, among: Any, aim: Any, designs: Any, acquisition: Acquisition | None
    ) -> Callable[[int], Points]:
        """Check these options, and return `ask` with them."""
        from icflib.sampling.aim import Aim

        if acquisition is not None and not callable(acquisition):
            raise InputError(
                f"`acquisition` is a function of (campaign, candidates, count); got {acquisition!r}."
            )
        if target := None if aim is None and designs is None else Aim(aim, designs):
            target.check(self.space)
        pool = None if among is None else self._pool(among)
        rule = None if acquisition is None else partial(acquisition, self)

        def ask(count: int) -> Points:
            check_whole("count", count, 1, MAX_RUNS)
            with self.store.lock("ask"):
                self._check_size(len(self) + count)
                x = self._proposal().points(count, pool, target, rule)
                with self.store.changing() as ledger:
                    ledger.asked += len(x)
                    return ledger.points(ledger.add(x))

        return ask

    def ask(
        self,
        count: int = 1,
        among: Any = None,
        *,
        aim: Model | Dataset | None = None,
        designs: Any = None,
        acquisition: Acquisition | None = None,
    ) -> Points:
        """The next `count` points, which are pending until told. Earlier pending points are allowed for.

        `among` limits the choice to given points; if they run out, fewer are returned. The points reduce
        the emulator's error everywhere, unless they `aim` at an adapted model's predictions of `designs`.
        `acquisition(campaign, candidates, count)` may choose instead, by returning candidates' indices.
        """
        return self._chooser(among, aim, designs, acquisition)(count)

    def tell(
        self,
        points: Any = None,
        outputs: Any = None,
        failed: str | Sequence[str] = "",
        *,
        ids: Any = None,
        replace: bool = False,
        repeat: bool = False,
    ) -> None:
        """Record results, in any order, whether or not they were asked for. A Dataset brings its own outputs.

        A run has failed if an output is NaN or infinite, or if `failed` gives a reason (one, or one a run).
        Telling a result again changes nothing. Another result for a finished run is refused, unless it is to
        `replace` the first or is a `repeat`. If anything is refused, nothing is recorded.
        """
        with self.store.changing() as ledger:
            data = None
            if isinstance(points, Dataset):
                own = points if outputs is None else results.inputs_of(points)
                points = data = results.in_campaign_units(ledger, own)
                outputs = data.outputs if outputs is None else outputs
            runs = results.told_runs(ledger.space(), points, ids, outputs, failed)
            recorder = Recorder(ledger, replace, repeat, keep_outside=data is not None)
            if outputs is None and isinstance(failed, str) and all(map(recorder.is_finished, runs)):
                recorder.replace = True  # a reason for none but finished runs can only mean to withdraw them
            notes = recorder.take(runs, data.units if data else {}, data.axes if data else {})
        _warn([*notes, *([results.NO_BARS] if data and data.errors else [])])

    def withdraw(self, points: Any = None, reason: str = "withdrawn", *, ids: Any = None) -> None:
        """Stop using these finished runs. Their values stay in the file, and `retry` runs them again."""
        with self.store.changing() as ledger:
            recorder = Recorder(ledger, replace=True)
            for run in results.told_runs(ledger.space(), points, ids, None, reason):
                if not recorder.is_finished(run):
                    raise InputError(f"{run.place} is no finished run. `cancel` forgets a pending one.")
                recorder.record(run)

    def retry(self) -> None:
        """Make every failed or withdrawn run pending again, as after mending the simulator."""
        with self.store.changing() as ledger:
            for row in ledger.failures():
                ledger.mark(row, PENDING)
                ledger.simulator["mending"] = True

    def cancel(self, points: Any = None, *, ids: Any = None) -> None:
        """Forget those of these points that are pending."""
        with self.store.changing() as ledger:
            recorder = Recorder(ledger)
            rows = [
                row
                for run in results.told_points(ledger.space(), points, ids)
                for row in recorder.rows(run)[:1]
            ]
            finished = [ledger.ids[row] for row in rows if ledger.status[row] == DONE]
            ledger.remove(row for row in rows if ledger.status[row] == PENDING)
        _warn(
            [f"Runs {some(finished)} have finished, and stay. `withdraw` takes out a result."]
            if finished
            else []
        )

    def run(
        self,
        simulator: Simulator | Dataset,
        budget: int,
        *,
        tolerance: float | None = None,
        batch: int | None = None,
        executor: Executor | None = None,
        time_limit: float | None = None,
        aim: Model | Dataset | None = None,
        designs: Any = None,
        acquisition: Acquisition | None = None,
        depends_on: Sequence[str | Path] = (),
        keep_runs: bool = False,
    ) -> Campaign:
        """Run what is pending, then new points until the campaign holds `budget` runs, failures included.

        `simulator` maps one point to its outputs, or is a pool of finished runs to choose from. The campaign
        stops early once every output's `Emulator.error` is below `tolerance`. `batch` points are chosen at a
        time, as by `ask`, and handed to `executor`. A `time_limit`, in seconds, gives each run a process of
        its own. If the simulator's code or a file that it `depends_on` has been edited, this refuses to go
        on, unless `keep_runs` says that the earlier results still hold.
        """
        from icflib.runtime import progress
        from icflib.sampling.proposal import starting_runs

        self._check_run(simulator, budget, batch, tolerance, time_limit)
        self._proposal()  # refuses a bad device or a forgotten constraint
        ask = self._chooser(simulator if isinstance(simulator, Dataset) else None, aim, designs, acquisition)
        start, growth = starting_runs(self.space), 7 if aim is None else 2  # aiming refits, and so costs more
        refusal = "another process is running this campaign. Give that one an executor, or use ask and tell."
        with self.store.lock("run", refusal), progress(budget, "Campaign", min(budget, len(self))) as meter:
            if not isinstance(simulator, Dataset):
                _warn(check_simulator(self.store, simulator, depends_on, keep_runs))
            made = self._finish(self.pending, simulator, executor, time_limit)
            while (left := budget - (runs := len(self))) > 0:
                self._check_health(made, start)
                if tolerance and len(self.data) >= start and self._meets(tolerance):
                    break
                self._check_size(budget)
                if not len((points := ask(min(left, batch or max(start - runs, 8, runs // growth)))).ids):
                    break
                made += self._finish(points, simulator, executor, time_limit)
                meter.update(len(self) - runs)
        self._check_health([], 0)
        _warn(results.unused(self.store.read(), made) + (self._unknown_errors() if tolerance else []))
        return self

    def _check_run(self, simulator: Any, budget: int, batch: Any, tolerance: Any, time_limit: Any) -> None:
        if not (callable(simulator) or (isinstance(simulator, Dataset) and simulator.outputs)):
            raise InputError(
                f"The simulator must be a function, or a Dataset with outputs; got {simulator!r}."
            )
        check_whole("budget", budget, 1, MAX_RUNS)
        check_whole("batch", 1 if batch is None else batch, 1, MAX_RUNS)
        check_positive("tolerance", 1 if tolerance is None else tolerance)
        check_positive("time_limit", 1 if time_limit is None else time_limit)
        if isinstance(simulator, Dataset):
            if not self.space.allows(self._pool(simulator)).any():
                raise InputError(
                    f"None of the pool's {len(simulator)} runs is allowed by the bounds {self.space.bounds} "
                    "and any constraint. Check their units."
                )
        elif time_limit and (cause := why_unsendable(simulator)):
            raise InputError(
                f"A time limit needs a simulator that can be sent to another process ({cause}). "
                "Open its files and connections inside it."
            )

    def _pool(self, points: Any) -> np.ndarray:
        if isinstance(points, Dataset):
            points = results.in_campaign_units(self.store.read(), results.inputs_of(points))
        return self.space.matrix(points)

    def _finish(
        self,
        points: Points,
        simulator: Simulator | Dataset,
        executor: Executor | None,
        time_limit: float | None,
    ) -> list[int]:
        """Make these runs, and return their ids."""
        from icflib.sampling.batch import Batch

        if isinstance(simulator, Dataset):
            rows = {row.tobytes(): index for index, row in enumerate(self._pool(simulator))}
            if found := [rows[x.tobytes()] for x in self.space.matrix(points) if x.tobytes() in rows]:
                self.tell(simulator[found])
        elif len(points.ids):
            Batch(self.store, points.ids.tolist(), simulator, time_limit).run(executor)
        return points.ids.tolist()

    def _check_health(self, made: list[int], start: int) -> None:
        """Stop before the budget goes on runs that cannot be used. `made` holds the ids of this call's."""
        ledger = self.store.read()
        failures, done, odd = ledger.failures(), len(ledger.rows(DONE)), len(ledger.rows(MISSHAPEN))
        if not failures or len(failures) + done < start:
            return
        reasons = {ledger.ids[row]: reason for row, reason in failures.items()}
        streak = next((k for k, number in enumerate(reversed(made)) if number not in reasons), len(made))
        rate = (len(failures) - streak + 1) / (len(failures) - streak + done + 2)
        fix = "Mend the simulator, then call `retry()` and `run` again."
        if not done:
            raise InputError(
                f"All {len(failures)} runs failed; the last because {[*reasons.values()][-1]}. {fix}"
            )
        if odd > 3 * done:
            raise InputError(
                f"The runs' outputs differ in shape: only {done} of {odd + done} have the commonest, "
                f"{ledger.shapes()}. Put them on one grid. All are kept in `runs`, so those can be resampled "
                "and told again with `replace=True`."
            )
        if streak >= LEAST_STREAK and rate**streak < 1e-4:
            raise InputError(f"The last {streak} runs failed, the last because {reasons[made[-1]]}. {fix}")

    def _meets(self, tolerance: float) -> bool:
        from icflib.sampling.training import unvaried

        proposal = self._proposal()
        return not unvaried(proposal.data) and not any(e > tolerance for e in self.fit().error.values())

    def _unknown_errors(self) -> list[str]:
        from icflib.sampling.training import unvaried

        flat = unvaried(self._proposal().data) if len(self.data) else []
        return [
            f"Every run gave the same {name!r}, so its error is unknown and `tolerance` was not met."
            for name in flat
        ]

    def fit(self, effort: float = 1.0) -> Emulator:
        """An emulator of the finished runs. `effort` scales how long it trains."""
        check_positive("effort", effort)
        proposal = self._proposal()
        if (done := len(proposal.ledger.rows(DONE))) < MIN_RUNS:
            raise InputError(f"An emulator takes {MIN_RUNS} or more finished runs; this is {self}.")
        self._check_size(done)
        return proposal.emulator(effort)


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
