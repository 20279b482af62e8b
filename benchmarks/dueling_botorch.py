"""BoTorch's PairwiseGP with EUBO (Lin et al., 2022) as a dueling agent, for the benchmarks to compare against."""

import warnings

import numpy as np
import torch
from botorch.acquisition.preference import AnalyticExpectedUtilityOfBestOption
from botorch.exceptions import ModelFittingError
from botorch.fit import fit_gpytorch_mll
from botorch.models.pairwise_gp import PairwiseGP, PairwiseLaplaceMarginalLogLikelihood
from scipy.stats import norm

from exploregym.baselines.dueling import DuelingAgent

warnings.simplefilter("ignore")


class BoTorchEUBO(DuelingAgent):
    """BoTorch's default model on features scaled to the unit cube, after 4 random pairs.

    The posterior is refitted after every answer, and the hyperparameters after every `refit_every`. PairwiseGP merges
    equal features and mishandles self-comparisons, so each unique row is offered once, and never against itself.
    """

    def __init__(self, features, *, seed=None, refit_every=1):
        super().__init__(features, seed=seed)
        torch.manual_seed(self.seed)
        x = self.features[:, np.ptp(self.features, axis=0) > 0]
        shuffled = self._make_rng().permutation(self.n_items)
        rows, first, row_indices = np.unique(x[shuffled], axis=0, return_index=True, return_inverse=True)
        self.items, self.row_indices = shuffled[first], row_indices[np.argsort(shuffled)]
        self.x = torch.tensor((rows - rows.min(axis=0)) / np.ptp(rows, axis=0))
        self.refit_every, self.kernel, self.fitted_count, self.model = refit_every, None, None, None

    def fit(self):
        if self.fitted_count == self.n_answers:
            return self.model
        i, j, won = self.answers()
        duels = self.row_indices[np.where(won[:, None] == 1, np.column_stack([i, j]), np.column_stack([j, i]))]
        compared_rows, duels = np.unique(duels[duels[:, 0] != duels[:, 1]], return_inverse=True)
        data = self.x[compared_rows], torch.tensor(duels.reshape(-1, 2))
        if self.kernel is None or self.n_answers % self.refit_every == 0:
            model = PairwiseGP(*data)
            try:
                fit_gpytorch_mll(PairwiseLaplaceMarginalLogLikelihood(model.likelihood, model))
                self.kernel = model.covar_module
            except ModelFittingError:
                model = PairwiseGP(*data, covar_module=self.kernel)
        else:
            model = PairwiseGP(*data, covar_module=self.kernel)
        self.model, self.fitted_count = model.eval(), self.n_answers
        return self.model

    @torch.no_grad()
    def compute_eubo(self, model):
        """EUBO of every pair from one joint posterior, which is much faster than scoring the pairs as a batch."""
        posterior = model.posterior(self.x)
        mean, covariance = posterior.mean.numpy()[:, 0], posterior.covariance_matrix.numpy()
        std = np.sqrt(np.maximum(covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance, 1e-12))
        z = (mean[:, None] - mean) / std
        return mean + std * (norm.pdf(z) + z * norm.cdf(z))

    def check_eubo(self):
        """`compute_eubo` agrees with BoTorch's own acquisition function."""
        model = self.fit()
        theirs = AnalyticExpectedUtilityOfBestOption(pref_model=model)(self.x[torch.tensor([[0, 5], [9, 3]])])
        np.testing.assert_allclose(self.compute_eubo(model)[[0, 9], [5, 3]], theirs.detach(), atol=1e-3)

    def _propose_pairs(self):
        if self.n_answers < 4:
            yield self._make_rng().choice(self.items, 2, replace=False)
            return
        value = self.compute_eubo(self.fit())
        np.fill_diagonal(value, -np.inf)
        yield self.items[list(np.unravel_index(value.argmax(), value.shape))]

    def best(self):
        model = self.fit()
        with torch.no_grad():
            return int(self.items[int(model.posterior(self.x).mean.argmax())])
