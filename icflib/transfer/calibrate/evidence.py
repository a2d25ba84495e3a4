"""The linear Gaussian model behind calibration, for M sets of covariances at once.

For feature p of shot i,  y[p, i] = Σ_k J[p, i, k] s[k, i] + e[p, i].  The shifts s[k] of each direction k
have covariance C[k] over the shots, and the errors e[p] of each feature have covariance G[p]. Features are
coupled only through the shifts, so no matrix is larger than directions × shots on a side.
"""

from __future__ import annotations

import torch
from torch import Tensor


def inverse(matrices: Tensor) -> Tensor:
    """Of positive definite matrices."""
    return torch.cholesky_inverse(torch.linalg.cholesky(matrices))


class Posterior:
    """The shifts, given y (M, P, n), J (M, P, n, K), C (M, K, n, n) and G (M, P, n, n)."""

    def __init__(self, y: Tensor, jacobian: Tensor, shifts: Tensor, errors: Tensor) -> None:
        self.y, self.jacobian, self.c_inverse, self.g_inverse = y, jacobian, inverse(shifts), inverse(errors)
        members, directions, shots, _ = shifts.shape
        weighted = self.g_inverse[..., None] * jacobian[:, :, None]  # (M, P, n, n, K)
        precision = torch.einsum("mpia,mpijb->maibj", jacobian, weighted).contiguous()
        precision.diagonal(dim1=1, dim2=3).add_(self.c_inverse.movedim(1, -1))
        self.factor = torch.linalg.cholesky(precision.view(members, directions * shots, -1))
        pull = torch.einsum("mpi,mpijb->mbj", y, weighted).reshape(members, -1, 1)
        self.mean = torch.cholesky_solve(pull, self.factor).reshape(members, directions, shots)

    def variance_of_average(self) -> Tensor:
        """The posterior variance of each direction's shift, averaged over the shots: (M, K)."""
        _, directions, shots = self.mean.shape
        average = torch.eye(directions).to(self.mean).repeat_interleave(shots, dim=0) / shots
        return torch.linalg.solve_triangular(self.factor, average[None], upper=False).square().sum(1)

    def gradients(self) -> tuple[Tensor, Tensor]:
        """The derivatives of -log p(y) with respect to C and G.

        Each is (A⁻¹ - A⁻¹ S A⁻¹) / 2, where S is the posterior second moment of what A is the covariance of.
        """
        covariance = torch.cholesky_inverse(self.factor).reshape(*self.mean.shape, *self.mean.shape[1:])
        left = self.y - torch.einsum("mpia,mai->mpi", self.jacobian, self.mean)
        half = torch.einsum("mpia,maibj->mpijb", self.jacobian, covariance)

        def gradient(a_inverse: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
            moment = spread + mean[..., None] * mean[..., None, :]
            return (a_inverse - a_inverse @ moment @ a_inverse) / 2

        return (
            gradient(self.c_inverse, self.mean, covariance.diagonal(dim1=1, dim2=3).movedim(-1, 1)),
            gradient(self.g_inverse, left, (half * self.jacobian[:, :, None]).sum(-1)),
        )
