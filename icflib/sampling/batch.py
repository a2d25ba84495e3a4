"""Making a campaign's pending runs, and storing each result as it arrives.

A run is marked in the file before it starts, so one that takes the interpreter down with it is known later.
The first such death is taken for a job that was killed. After the second, the run gets a process of its own,
in which a crash is only a failed run; and once one has crashed there, so does every run.
"""

import math
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from functools import partial
from glob import escape
from pathlib import Path

from icflib.errors import InputError
from icflib.sampling.calls import CRASHED, Result, Simulator, attempt, why_unsendable
from icflib.sampling.interrupts import POLL, Interrupts
from icflib.sampling.ledger import FAILED, PENDING
from icflib.sampling.results import Recorder, Told
from icflib.sampling.store import Store

ISOLATE, GIVE_UP = 2, 3  # deaths


class Batch:
    """The runs with these ids. The caller holds the store's `run` lock."""

    def __init__(
        self, store: Store, ids: Sequence[int], simulator: Simulator, time_limit: float | None
    ) -> None:
        self.store, self.simulator, self.time_limit = store, simulator, time_limit
        ledger = store.read()
        rows = {number: ledger.ids.index(number) for number in ids}
        self.space = ledger.space()
        self.x = {number: ledger.inputs[row] for number, row in rows.items()}
        self.deaths = {number: ledger.starts[row] for number, row in rows.items()}
        self.crashed = any(reason.startswith(CRASHED) for reason in ledger.reasons)
        risky = self.crashed or max(self.deaths.values(), default=0) >= ISOLATE
        self.can_isolate = risky and not why_unsendable(simulator)

    def run(self, executor: Executor | None) -> None:
        suspects = [number for number, deaths in self.deaths.items() if deaths >= ISOLATE]
        alone = suspects if not self.can_isolate else [n for n in suspects if self.deaths[n] >= GIVE_UP]
        rest = [number for number in self.x if number not in alone]
        with Interrupts(self._marker()) as interrupts:
            self._in_turn(alone if executor else alone + rest, interrupts)
            if executor and rest:
                self._side_by_side(rest, executor, interrupts)

    def _marker(self) -> Path:
        """Beside the campaign, where a cluster's workers can see it. Any that a kill left are removed."""
        path = self.store.path or Path(tempfile.gettempdir(), "icflib")
        for old in path.parent.glob(f".{escape(path.name)}.{'?' * 32}.running") if self.store.path else ():
            old.unlink(missing_ok=True)
        return path.with_name(f".{path.name}.{uuid.uuid4().hex}.running")

    def _work(self, number: int) -> Callable[[], Result]:
        isolated = self.can_isolate and (self.crashed or self.deaths[number] >= ISOLATE)
        limit = self.time_limit or (math.inf if isolated else None)
        return partial(attempt, self.simulator, self.space.point(self.x[number]), limit)

    def _store(self, results: Mapping[int, Result], starts: Mapping[int, int]) -> list[int]:
        """Record results, and the `starts` of runs that are still pending, whose ids are returned."""
        with self.store.changing() as ledger:
            recorder = Recorder(ledger, repeat=True, keep_outside=True)
            for number, (outputs, reason) in results.items():
                recorder.record(Told(f"Run {number}", self.x[number], number, outputs, reason))
                self.crashed |= reason.startswith(CRASHED)
            rows = [row for row, n in enumerate(ledger.ids) if n in starts and ledger.status[row] == PENDING]
            for row in rows:
                ledger.starts[row] = starts[ledger.ids[row]]
                if self.deaths[ledger.ids[row]] >= GIVE_UP:
                    ledger.mark(row, FAILED, f"{CRASHED}, and the campaign's with it, in {GIVE_UP} attempts")
        return [ledger.ids[row] for row in rows if ledger.status[row] == PENDING]

    def _in_turn(self, ids: list[int], interrupts: Interrupts) -> None:
        results, started = dict[int, Result](), dict[int, int]()
        try:
            for number in ids:
                wanted = self._store(results, {number: self.deaths[number] + 1})
                results, started = {}, {number: self.deaths[number]}
                with interrupts.allowed(simulating=True):
                    result = interrupts.watch.run(self._work(number)) if wanted else None
                    if result and not interrupts.error:  # which the simulator may have caught
                        results[number] = result
        finally:
            if results or started:
                self._store(results, started)

    def _side_by_side(self, ids: list[int], executor: Executor, interrupts: Interrupts) -> None:
        """A death cannot be pinned on one of several runs, so here it never counts beyond ISOLATE."""
        waiting, lost = dict[Future, int](), dict[int, object]()
        try:
            for number in self._store({}, {number: min(self.deaths[number] + 1, ISOLATE) for number in ids}):
                waiting[executor.submit(interrupts.watch.run, self._work(number))] = number
            while waiting:
                with interrupts.allowed():
                    done = wait(waiting, return_when="FIRST_COMPLETED").done
                results, errors = {}, {}
                for future in done:
                    error = "cancelled" if future.cancelled() else future.exception()
                    if error is None and future.result():
                        results[waiting.pop(future)] = future.result()
                    else:
                        errors[waiting.pop(future)] = error or "stopped"
                self._store(results, {})
                lost |= errors
                for error in errors.values():
                    if isinstance(error, KeyboardInterrupt):
                        raise error
        except BaseException:
            interrupts.stop()
            self._abandon(waiting, [number for number in ids if number not in lost])
            raise
        if lost:
            self._store({}, dict.fromkeys(lost, ISOLATE))
            raise InputError(
                f"The executor lost {len(lost)} runs, which stay pending ({next(iter(lost.values()))!r}). If "
                "the simulator crashed a worker, run again with a new executor: they then get processes of "
                "their own. If it cannot be pickled, use a thread pool."
            )

    def _abandon(self, waiting: dict[Future, int], started: list[int]) -> None:
        """Keep what has succeeded, and what still does: a thread that only computes cannot be stopped."""

        def keep(future: Future) -> None:
            result = not future.cancelled() and not future.exception() and future.result()
            if result and not result[1]:
                self._store({waiting[future]: result}, {})

        for future in waiting:
            future.cancel()
            future.add_done_callback(keep)
        self._store({}, {number: self.deaths[number] for number in started})
        time.sleep(2 * POLL)  # lets workers stop their programs before the executor is shut down
