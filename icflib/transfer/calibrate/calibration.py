"""Kennedy-O'Hagan calibration, averaged over many accounts of the gap: the default way to adapt a model.

A shot at recorded inputs x measures

    y = f(x + s(x), θ) + δ(x) + noise,

where f is the model of the simulator, θ the inputs that the shots lack, s a shift and δ a discrepancy.
`calibrate` reads from top to bottom:

1. Given an account of the gap (`accounts`), s and δ are Gaussian processes. With f linearised in s, the
   probability of the shots is exact (`evidence`).
2. Ten shots cannot settle which account is right, so they are drawn from a prior (`sizes`) and weighted by
   that probability (`sampling`).
3. θ is sampled under the mixture of those accounts (`parameters`).
4. Each account is conditioned on the shots (`functions`). Together they make one `explanation`.
5. The shots are explained again with no shift of any input, and the model averages the two (`calibrated`).
"""

from dataclasses import replace

import torch
from torch import Tensor

from icflib.data.dataset import Dataset
from icflib.data.encodings import OneHot
from icflib.model.base import Model
from icflib.runtime import one_thread
from icflib.transfer.calibrate.accounts import Accounts
from icflib.transfer.calibrate.calibrated import CalibratedModel, CalibrationOptions
from icflib.transfer.calibrate.description import Description
from icflib.transfer.calibrate.error_bars import ErrorBars
from icflib.transfer.calibrate.explanation import Explanation, weighted
from icflib.transfer.calibrate.fit import FieldFit, Fit
from icflib.transfer.calibrate.functions import Functions
from icflib.transfer.calibrate.observations import Evidence, Observations
from icflib.transfer.calibrate.parameters import Parameters, sequential_monte_carlo
from icflib.transfer.calibrate.sampling import Langevin, effective_count, resample, temper, weigh
from icflib.transfer.calibrate.simulation import Simulation
from icflib.transfer.calibrate.sizes import OF_OUTPUT, TINY, SizePrior

ACCOUNTS, DRAWS = 32, 128  # that a model keeps; the draws are of whole functions
MOST_TRIED, WORK = (
    3000,
    3e6,
)  # accounts drawn from the prior, and the matrix elements that all of them may have
ENOUGH = 16  # their weights must be worth this many equal ones, or else chains take over
CHAINS, ROUNDS, STEPS = 16, 6, 16  # f is linearised anew after each round
VERSIONS = 16  # draws of θ over which predictions are averaged
PARTICLES = (96, 320)  # to find θ, and then to sample it


@torch.no_grad()
@one_thread()
def calibrate(
    base: Model, shots: Dataset, options: CalibrationOptions
) -> tuple[CalibratedModel, dict[str, Tensor]]:
    """The model, and how surprising each measurement is to it."""
    rng = torch.Generator().manual_seed(options.seed)
    problem = CalibrationProblem(base, shots, options)
    accounts, values = problem.sample_accounts(rng), problem.u[None, :, :0]
    if problem.parameters.names:
        problem.sample_parameters(accounts, PARTICLES[0], rng)
        accounts, values = problem.sample_parameters(problem.sample_accounts(rng), PARTICLES[1], rng)
    for _ in range(2):
        problem.relinearise(accounts)
    explanations = [problem.conditioned(accounts, values, rng)]
    if len(problem.simulation.movable) and not problem.parameters.names:
        plain = CalibrationProblem(base, shots, options, shifted=False)
        unshifted = plain.conditioned(plain.sample_accounts(rng, ROUNDS // 2), values, rng)
        explanations = weighted(explanations[0], unshifted, problem.among(rng))
    return CalibratedModel(explanations, shots, options), problem.surprises(accounts)


class CalibrationProblem:
    """The shots, linearised about the best `shifts` so far, with the best θ so far among their inputs `u`."""

    def __init__(
        self, base: Model, shots: Dataset, options: CalibrationOptions, shifted: bool = True
    ) -> None:
        self.base, self.shots, self.options, scaling = base, shots, options, base.scaling
        self.u = base.scaled_inputs(options.unmeasured.fill(shots)).cpu()
        self.parameters = Parameters.of(scaling, options.unmeasured, len(shots))
        self.categories = torch.zeros(len(scaling.inputs), dtype=torch.bool)
        for name, encoding in scaling.encodings.items():
            self.categories[scaling.columns(name)] = isinstance(encoding, OneHot)
        varied = torch.tensor([not f.constant for f in scaling.inputs.values()], dtype=torch.bool)
        held = [scaling.columns(name).start for name in options.unmeasured.nominal]
        varied[held] = False
        recorded = (varied & ~self.categories).nonzero()[:, 0][
            : None if options.discrepancy and shifted else 0
        ]
        self.simulation = Simulation.near(base, torch.cat([self.parameters.columns, recorded]), self.u)
        self.seen = Observations(self.simulation, shots, self.u)
        self.shifts = self.u.new_zeros(len(shots), self.simulation.directions)
        self.linearise()

    def linearise(self) -> None:
        offset = self.simulation.moved(0 * self.u, self.shifts).mean(0)
        self.description = Description.fit(self.simulation, self.u[self.seen.rows], offset, self.seen.own)
        self.linear = self.seen.linearise(self.u, self.shifts, self.description(self.simulation, self.u))

    def relinearise(self, accounts: Accounts) -> None:
        """A Gauss-Newton step: move to the shifts that these accounts expect."""
        evidence, directions = Evidence(self.linear, accounts), self.simulation.directions
        shifts = (evidence.covariances[:, :directions] @ evidence.weights[:, :directions]).mean(0)[..., 0].T
        free, (low, high) = len(self.parameters.names), self.parameters.priors[:2]
        now = self.u[:, self.parameters.columns]
        shifts[:, :free] = shifts[:, :free].clamp(low - now, high - now)
        self.shifts = shifts.clamp(-1, 1)
        self.linearise()

    def prior(self, shots: int, rng: torch.Generator) -> SizePrior:
        seen, free, directions = self.seen, len(self.parameters.names), self.simulation.directions
        own = torch.cat([self.u.new_zeros(self.u.shape[1], seen.own.shape[1]), seen.own]).T
        given, each = own.new_full((len(own), 2), torch.nan), self.parameters.per_shot.double()
        if free:
            variances = self.parameters.prior(64, rng).var(0)
            given[:free] = torch.stack([variances, variances * each], 1)
        allowed = own.new_ones(len(own), len(OF_OUTPUT))
        allowed[: free if self.options.discrepancy else None] = TINY
        allowed[directions:, -1][~seen.has_bars] = 1  # without error bars, the scatter is the noise
        base_error = seen.base_error(self.simulation.moved(self.u, self.shifts)[seen.rows])
        return SizePrior(
            len(self.simulation.movable), directions, self.categories.double(), own, base_error, given,
            allowed, shots, doubts_bars=self.options.discrepancy,
        )  # fmt: skip

    def sample_accounts(self, rng: torch.Generator, rounds: int = ROUNDS) -> Accounts:
        """Many shots would make this slow, so a random sample of them sets the sizes."""
        patterns, count, directions = self.linear.jacobian.shape
        side = max(1, min(patterns, directions))
        rows = torch.randperm(count, generator=rng)[: min(64, max(12, 240 // side))].sort().values
        prior, shots = self.prior(len(rows), rng), self.linear[rows]
        wanted = max(2, min(ACCOUNTS, 12_000 // (max(side, 3) * count)))

        def for_all_shots(normal: Tensor) -> Accounts:
            accounts = prior(normal[torch.randperm(len(normal), generator=rng)[:wanted]])
            unrest = accounts.unrest.mean(1, keepdim=True).repeat(1, count)
            return replace(accounts, unrest=unrest.index_copy(1, rows, accounts.unrest))

        cost = len(rows) ** 2 * (len(shots.bars) + side**2)
        normal = prior.draw(int(min(max(WORK / cost, 4 * CHAINS), MOST_TRIED)), rng)
        logs = weigh(prior, shots, normal)
        if effective_count(logs) >= ENOUGH:
            return for_all_shots(normal[resample(logs, wanted, rng)])
        chains = Langevin(normal[resample(temper(logs, 2 * CHAINS) * logs, CHAINS, rng)], rng)
        states = []
        for _ in range(rounds):
            states.append(chains.advance(prior, self.linear[rows], STEPS))
            self.relinearise(for_all_shots(states[-1]))
        return for_all_shots(torch.cat(states[-2:]))

    def sample_parameters(
        self, accounts: Accounts, count: int, rng: torch.Generator
    ) -> tuple[Accounts, Tensor]:
        """Draws of θ `(draws, shots, inputs)`, the first of which go with the accounts that are returned.

        The accounts were sampled with θ linearised, so each is divided by its probability then.
        """
        free, before = len(self.parameters.names), Evidence(self.linear, accounts).of_patterns()
        variances, scatter = accounts.variances.clone(), accounts.scatter.clone()
        variances[:, :free], scatter[:, :free], self.shifts[:, :free] = 0, TINY**2, 0
        accounts = replace(accounts, variances=variances, scatter=scatter)
        evidence = Evidence(self.linear, accounts)

        def logs(values: Tensor) -> Tensor:
            return evidence.of_patterns(self.unexplained(values).permute(1, 2, 0)) - before

        def log_likelihood(normal: Tensor) -> Tensor:
            return logs(self.parameters.values(normal)).logsumexp(0).nan_to_num(-torch.inf)

        normal = sequential_monte_carlo(log_likelihood, self.parameters.size, count, rng)
        values = self.parameters.values(normal[torch.randperm(len(normal), generator=rng)])
        central = ((values - values.mean(0)) / (values.std(0) + TINY)).square().sum((1, 2)).argmin()
        versions = torch.arange(len(accounts)) % min(VERSIONS, len(accounts))
        accounts = accounts[torch.multinomial(logs(values[versions]).T.softmax(1), 1, generator=rng)[:, 0]]
        self.u = self.parameters.placed(self.u, values[central][None])[0]
        self.linearise()
        return accounts, values

    def unexplained(self, values: Tensor) -> Tensor:
        """The y of `evidence` for each draw of θ: `(draws, P, n)`."""
        size = max(1, 2**22 // sum(own.numel() for own in self.seen.values.values()))
        inputs = (self.parameters.placed(self.u, part) for part in values.split(size))
        left = torch.cat([self.seen.coefficients(self.seen.residuals(u, self.shifts)).mT for u in inputs])
        return left * self.linear.measured[: left.shape[1]] + (self.linear.jacobian * self.shifts).sum(-1)

    def conditioned(self, accounts: Accounts, values: Tensor, rng: torch.Generator) -> Explanation:
        """Condition each account on the shots, under its own draw of θ from `values`."""
        linear, parameters, count = self.linear, self.parameters, min(VERSIONS, len(accounts), len(values))
        y = self.unexplained(values[:count])[torch.arange(len(accounts)) % count]
        functions = Functions.fit(accounts, linear, y, -(-DRAWS // len(accounts)), rng)
        versions = torch.where(parameters.per_shot, parameters.prior(count, rng), values[:count, 0])
        x = linear.places.description  # ridge regression carries the shots' slopes to other points
        hat = torch.linalg.solve(x.T @ x + 0.05 * x.shape[1] * torch.eye(x.shape[1]), x.T)
        slopes = torch.einsum(
            "di,pik->dpk", torch.cat([x.new_ones(1, len(x)) / len(x), hat]), linear.jacobian
        )
        central = self.u[:, parameters.columns].mean(0)
        fit = Fit(
            self.description, functions, slopes, self.field_fits(), parameters, values, central, versions
        )
        bars = linear.bars[self.simulation.directions :].median(1).values
        fit.match_tails(fit.evaluate(self.simulation, self.among(rng), list(fit.fields)), bars, rng)
        return Explanation(self.simulation, fit)

    def among(self, rng: torch.Generator) -> Tensor:
        """Inputs that new shots might have: on lines through pairs of these."""
        first, second = (self.u[torch.randint(len(self.u), (64,), generator=rng)] for _ in range(2))
        return first.lerp(second, 1.5 * torch.rand(64, 1, generator=rng).double() - 0.25)

    def field_fits(self) -> dict[str, FieldFit]:
        seen, found, u = self.seen, {}, self.simulation.moved(self.u, self.shifts).to(self.base.device)
        for name, spread in self.base.spread_at(u[seen.rows.to(u.device)], list(seen.values)).items():
            components, bands, values = seen.components[name], seen.bands[name], seen.values[name]
            varying = bands - bands.mean(1, keepdim=True) * (len(u) > 1)
            profiles = components.profiles(varying) if len(bands) else bands[:, 0]
            found[name] = FieldFit(
                components,
                bands,
                profiles * seen.band_units[name][:, None] ** 2,
                ErrorBars.fit(self.base.scaling.fields[name], values, seen.bars[name]),
                spread.model.double().nan_to_num().square().mean(0).flatten(),
                float(2 + (~values.isnan()).any(1).sum().clamp(min=1)),
            )
        return found

    def surprises(self, accounts: Accounts) -> dict[str, Tensor]:
        """How far each shot's value of each field is from what the other values predict, `(n,)`."""
        each = Evidence(self.linear, accounts[:8]).studentised().median(0).values
        counts = [len(own.patterns) for own in self.seen.components.values()]
        return {k: t.square().mean(0).sqrt() for k, t in zip(self.seen.components, each.split(counts))}
