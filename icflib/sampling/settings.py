"""Starting a campaign, and going on with one: what may change between launches, and what may not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from icflib.errors import InputError, check_whole, some
from icflib.model.space import Constraint, Space
from icflib.sampling.ledger import DONE, OUTSIDE, Ledger
from icflib.sampling.store import Store

ANEW = "or start a new file and tell it this campaign's `data`."


@dataclass
class Settings:
    """The arguments of `Campaign`. None leaves a stored setting as it is."""

    bounds: Mapping[str, Any] | None
    log: Sequence[str] | None
    seed: int | None
    whole: list[str]
    units: Mapping[str, str]
    log_outputs: list[str] | None
    constraint: Constraint | None

    def apply(self, store: Store) -> list[str]:
        """Create or update the store, and return notes for the user."""
        if self.seed is not None:
            check_whole("seed", self.seed, 0, 2**63 - 1)
        if not isinstance(self.units, Mapping) or not all(isinstance(u, str) for u in self.units.values()):
            raise InputError(f"Give `units` by name, such as {{'T': 'eV'}}; got {self.units!r}.")
        if store.path is None or not store.path.exists():
            if self.bounds is None:
                raise InputError(f"There is no campaign at {store.path}. Give `bounds` to start one.")
            space = Space(self.bounds, () if self.log is None else self.log, self.constraint, self.whole)
            new = Ledger(
                {}, space.log, [], int(self.seed or 0), False, np.zeros((0, len(space))), whole=space.whole
            )
            new.set_bounds(space)
            store.create(new)
        old = store.read()
        self._update(trial := old.copy(), store)
        if all(
            getattr(trial, key) == getattr(old, key)
            for key in ("bounds", "units", "log_outputs", "constrained")
        ):
            return []
        with store.changing() as ledger:
            self._update(ledger, store)
        changed = {name: ends for name, ends in ledger.bounds.items() if ends != old.bounds[name]}
        left_out = f"{len(ledger.rows(OUTSIDE))} runs lie outside: they are kept, but not used."
        return [f"{store} now has the bounds {changed}. {left_out}"] if changed else []

    def _update(self, ledger: Ledger, store: Store) -> None:
        bounds = ledger.bounds if self.bounds is None else self.bounds
        if not isinstance(bounds, Mapping) or bounds.keys() != ledger.bounds.keys():
            raise InputError(
                f"{store} was started with bounds for {list(ledger.bounds)}, not {bounds}. "
                f"Leave `bounds` out to continue it, {ANEW}"
            )
        given = Space(
            bounds, ledger.log if self.log is None else self.log, self.constraint, self.whole or ledger.whole
        )
        fixed = {
            "log": (sorted(ledger.log), sorted(given.log)),
            "seed": (ledger.seed, ledger.seed if self.seed is None else self.seed),
            "whole": (sorted(ledger.whole), sorted(given.whole)),
            "categories": (sorted(ledger.labels), sorted(given.encodings)),
            **{f"{n!r} in": (ledger.units.get(n) or unit, unit) for n, unit in self.units.items()},
        }
        for name, (stored, asked) in fixed.items():
            if asked != stored:
                raise InputError(
                    f"{store} was started with {name} {stored}, not {asked}. Keep to that, {ANEW}"
                )
        for name in given.numbers:
            (low, high), old = given.bounds[name], ledger.bounds[name]
            if low > old[1] or high < old[0]:
                raise InputError(
                    f"{store} was started with bounds {old} for {name!r}, which {[low, high]} does not "
                    "overlap. Check their unit, or start a new file."
                )
        if given.bounds != ledger.bounds:
            ledger.set_bounds(given)
        ledger.units |= self.units
        ledger.log_outputs = ledger.log_outputs if self.log_outputs is None else self.log_outputs
        ledger.constrained |= self.constraint is not None


def check_simulator(
    store: Store, simulator: Any, depends_on: Sequence[str | Path], keep_runs: bool
) -> list[str]:
    """Refuse to add an edited simulator's results to the old one's, and remember this one.

    Another function altogether, or an edit after `retry`, is the user's own doing, and only gets a note.
    """
    from icflib.sampling.fingerprint import edits, fingerprint

    new = fingerprint(simulator, [depends_on] if isinstance(depends_on, str | Path) else depends_on)
    old, done, notes = store.read().simulator, store.read().status.count(DONE), []
    if "name" in old and done and not keep_runs:
        if old["name"] != new["name"]:
            notes.append(
                f"The {done} finished runs came from {old['name']}, and are now joined by {new['name']}'s."
            )
        elif (edited := edits(old, new)) and old.get("mending"):
            notes.append(f"The {done} finished runs are kept from before the edit to {some(edited)}.")
        elif edited:
            raise InputError(
                f"{store} holds {done} runs from before an edit to {some(edited)}. If their results still "
                "hold, set `keep_runs` (in a study, `simulator_keep_runs`). If not, start a new file."
            )
    if old != new:
        with store.changing() as ledger:
            ledger.simulator = new
    return notes
