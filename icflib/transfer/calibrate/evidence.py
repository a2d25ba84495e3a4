"""The linear Gaussian model behind calibration, for M accounts at once.

For component p of shot i,  y[p, i] = Σ_k J[p, i, k] s[k, i] + e[p, i].  The shifts s[k] of each direction k
have covariance C[k] over the shots, and the errors e[p] of each component have covariance G[p]. Call the
covariance of all of y Σ. It is factorised as it stands or, if there are more components than directions,
through the shifts (Woodbury's identity), so no matrix is larger than the lesser count × shots on a side.
"""

import torch
from torch import Tensor


def factorise(matrices: Tensor) -> Tensor:
    """Cholesky factors of matrices that are positive definite but for rounding."""
    steady = 1 + 1e-10 * torch.eye(matrices.shape[-1]).to(matrices)
    return torch.linalg.cholesky(matrices * steady)


def log_determinant(factors: Tensor) -> Tensor:
    return 2 * factors.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def inverse(factors: Tensor) -> Tensor:
    root = torch.linalg.solve_triangular(factors, torch.eye(factors.shape[-1]).to(factors), upper=False)
    return root.mT @ root


class Direct:
    """Given J (P, n, K), C (M, K, n, n) and G (M, P, n, n)."""

    def __init__(self, jacobian: Tensor, shifts: Tensor, errors: Tensor) -> None:
        self.jacobian, self.pairs = jacobian, torch.einsum("pik,qjk->ijkpq", jacobian, jacobian)
        total = torch.einsum("mkij,ijkpq->mpiqj", shifts, self.pairs).contiguous()
        total.diagonal(dim1=1, dim2=3).add_(errors.movedim(1, -1))
        self.factor = factorise(total.flatten(1, 2).flatten(2))
        self.log_determinant = log_determinant(self.factor)

    def solve(self, y: Tensor) -> Tensor:
        """From y (M, P, n, any): Jᵀ Σ⁻¹ y and then Σ⁻¹ y, as (M, K + P, n, any).

        A function's covariance times these weights is its posterior mean.
        """
        weights = torch.cholesky_solve(y.flatten(1, 2), self.factor).unflatten(1, y.shape[1:3])
        return torch.cat([torch.einsum("pik,mpir->mkir", self.jacobian, weights), weights], 1)

    def precisions(self) -> Tensor:
        """The derivatives of log det Σ by C and then by G: (M, K + P, n, n)."""
        shape = self.jacobian.shape[:2]
        whole = inverse(self.factor).unflatten(2, shape).unflatten(1, shape)
        blocks = whole.diagonal(dim1=1, dim2=3).movedim(-1, 1)
        return torch.cat([torch.einsum("mpiqj,ijkpq->mkij", whole, self.pairs), blocks], 1)


class ThroughShifts:
    """The same, from the posterior of the shifts."""

    def __init__(self, jacobian: Tensor, shifts: Tensor, errors: Tensor) -> None:
        factors = factorise(shifts), factorise(errors)
        self.jacobian, (self.c_inverse, self.g_inverse) = jacobian, map(inverse, factors)
        weighted = self.g_inverse[..., None] * jacobian[:, None]  # (M, P, n, n, K)
        precision = torch.einsum("pia,mpijb->maibj", jacobian, weighted).contiguous()
        precision.diagonal(dim1=1, dim2=3).add_(self.c_inverse.movedim(1, -1))
        self.factor = factorise(precision.flatten(1, 2).flatten(2))
        self.log_determinant = log_determinant(self.factor) + sum(log_determinant(f).sum(1) for f in factors)

    def solve(self, y: Tensor) -> Tensor:
        pull = torch.einsum("pik,mpir->mkir", self.jacobian, self.g_inverse @ y)
        shifts = torch.cholesky_solve(pull.flatten(1, 2), self.factor).unflatten(1, pull.shape[1:3])
        left = y - torch.einsum("pik,mkir->mpir", self.jacobian, shifts)
        return torch.cat([self.c_inverse @ shifts, self.g_inverse @ left], 1)

    def precisions(self) -> Tensor:
        shape = self.c_inverse.shape[1:3]
        covariance = inverse(self.factor).unflatten(2, shape).unflatten(1, shape)
        half = torch.einsum("pia,maibj->mpijb", self.jacobian, covariance)
        spreads = covariance.diagonal(dim1=1, dim2=3).movedim(-1, 1), (half * self.jacobian[:, None]).sum(-1)
        inverses = torch.cat([self.c_inverse, self.g_inverse], 1)
        return inverses - inverses @ torch.cat(spreads, 1) @ inverses


def system(jacobian: Tensor, shifts: Tensor, errors: Tensor) -> Direct | ThroughShifts:
    components, shots, directions = jacobian.shape
    direct = components <= directions and (components * shots) ** 2 * directions < 2**25
    return (Direct if direct else ThroughShifts)(jacobian, shifts, errors)
