"""The linear path of a forecaster, solved in closed form."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

FOLDS = 4
# The prior variances that are tried for each group of weights, and where the search starts.
VARIANCES, FIRST_VARIANCE = (0.0, 1e-3, 3e-2, 1.0, 1e4), 1.0
# They are compared at this many steps of the horizon.
STEPS_COMPARED = 3
# The forecast stays at "no change" unless the fit gains this much, in units of chi-squared. A few
# rows cannot give that, so it is also enough to cut the log of the squared error by LARGE_GAIN.
# Both are high, because a random walk often seems to drift or to return to its mean.
LEAST_EVIDENCE, LARGE_GAIN = 16.0, 0.7
# Origins with a value this many scales away weigh less, so that one spike cannot decide the fit.
OUTLIER = 10.0


class Regressors(NamedTuple):
    """What is known at some origins. Targets are relative to their last value, in their scale."""

    lags: Tensor
    """(origins, targets, lags), oldest first."""
    mean: Tensor
    """(origins, targets): the long-run mean."""
    known: Tensor
    """(origins, 1 + horizon, covariates) from the origin on, less their recent mean."""


class Autoregression(nn.Module):
    """A ridge regression for each target and step ahead, which shrinks towards "no change".

        y[t + h] - y[t] = a_h . (lags - y[t]) + b_h (mean - y[t]) + c_h + d_h . (k[t], k[t + h])

    The weights' Gaussian prior is a sum of groups: moving averages, the seasonal profile, single
    lags, reversion to the mean, drift, and each group of covariates. Cross-validation over blocks
    of time chooses each group's variance, and drops those that do not help.
    """

    weights: Tensor

    def __init__(self, targets: int, horizon: int, lags: int, covariates: int) -> None:
        super().__init__()
        self.lags, self.covariates = lags, covariates
        self.register_buffer("weights", torch.zeros(targets, horizon, lags + 2 + 2 * covariates))

    def forward(self, given: Regressors) -> Tensor:
        """The change from the last value: (origins, horizon, targets)."""
        sizes = [self.lags, 1, 1, self.covariates, self.covariates]
        lags, mean, drift, now, ahead = self.weights.split(sizes, -1)
        change = (given.lags.transpose(0, 1) @ lags.mT).permute(1, 2, 0)
        change = change + given.mean[:, None] * mean[..., 0].T + drift[..., 0].T
        if self.covariates:
            change += torch.einsum("nk,thk->nht", given.known[:, 0], now)
            change += torch.einsum("nhk,thk->nht", given.known[:, 1:], ahead)
        return change

    def choose_priors(
        self,
        given: Regressors,
        changes: Tensor,
        season: int,
        covariate_groups: list[int],
        copies: list[float],
    ) -> list[Tensor]:
        """Each target's prior covariance. Origins are in order; `changes` is NaN where missing.

        `copies` says, for each target, how many origins are worth one independent origin.
        """
        groups = _prior_groups(self.lags, season, covariate_groups)
        horizon = changes.shape[1]
        steps = torch.linspace(0, horizon - 1, STEPS_COMPARED).long().unique().tolist()
        # Forecasts of h steps overlap, so h of them are worth one observation.
        observations = len(changes) / (1 + torch.tensor(steps))
        priors = []
        for target in range(changes.shape[2]):
            folds = []
            for *part, own in zip(*(x.tensor_split(FOLDS) for x in (*given, changes)), strict=True):
                moments = _Moments(Regressors(*part), own, target)
                folds.append(torch.stack([moments.at(step) for step in steps]))
            priors.append(_search(groups, torch.stack(folds), observations, copies[target]))
        return priors

    def fit(self, given: Regressors, changes: Tensor, priors: list[Tensor]) -> None:
        for target, prior in enumerate(priors):
            moments = _Moments(given, changes, target)
            for step in range(changes.shape[1]):
                self.weights[target, step] = _solve(moments.at(step), prior)


class _Moments:
    """Sums of products of one target's regressors and its change, which comes last."""

    def __init__(self, given: Regressors, changes: Tensor, target: int) -> None:
        mean = given.mean[:, target, None]
        self.known, self.changes = given.known, changes[..., target]
        shared = torch.cat([given.lags[:, target], mean, mean**0, given.known[:, 0]], 1)
        largest = torch.cat([shared, self.changes.nan_to_num()], 1).abs().amax(1, keepdim=True)
        self.weight = (OUTLIER / largest.double()).clamp(max=1)
        self.shared = shared * self.weight
        self.gram = self.shared.T @ self.shared

    def at(self, step: int) -> Tensor:
        own = torch.cat([self.known[:, 1 + step], self.changes[:, step, None]], 1) * self.weight
        missing = own[:, -1].isnan()
        own[missing] = 0
        left_out, cross = self.shared[missing], own.T @ self.shared
        top = torch.cat([self.gram - left_out.T @ left_out, cross.T], 1)
        return torch.cat([top, torch.cat([cross, own.T @ own], 1)])


def _solve(moments: Tensor, prior: Tensor) -> Tensor:
    """The posterior mean (I + S X'X)^-1 S X'y, which needs no inverse of the prior S."""
    scaled = prior @ moments[..., :-1, :]
    return torch.linalg.solve(scaled[..., :-1] + torch.eye(len(prior)), scaled[..., -1])


def _search(
    groups: Mapping[str, Tensor], folds: Tensor, observations: Tensor, copies: float
) -> Tensor:
    """One sweep over the groups. `folds` holds the moments of each fold and step."""
    # A group must gain more than one useless weight would by chance.
    margin = 1 / observations.min().item()
    others = folds.sum(0) - folds
    floor = 1e-9 * folds[..., -1, -1].sum(0) + 1e-12

    def combine(variances: Mapping[str, float]) -> Tensor:
        return torch.stack([variances[name] * groups[name] for name in groups]).sum(0)

    def log_errors(variances: Mapping[str, float]) -> Tensor:
        weights = nn.functional.pad(_solve(others, combine(variances)), (0, 1), value=-1.0)
        errors = (weights[..., None, :] @ folds @ weights[..., None]).sum(0).flatten()
        return errors.maximum(floor).log()

    def log_error(variances: Mapping[str, float]) -> float:
        return log_errors(variances).mean().item()

    chosen = dict.fromkeys(groups, FIRST_VARIANCE)
    error = log_error(chosen)
    for name in groups:
        errors = {
            variance: error if variance == chosen[name] else log_error(chosen | {name: variance})
            for variance in VARIANCES
        }
        best = min(errors, key=errors.__getitem__)
        chosen[name] = 0.0 if errors[0.0] <= errors[best] + margin else best
        error = errors[chosen[name]]
    gains = log_errors(dict.fromkeys(groups, 0.0)) - log_errors(chosen)
    least = min(LEAST_EVIDENCE * copies, LARGE_GAIN * observations.max().item())
    return combine(chosen) * ((gains * observations).mean().item() > least)


def _prior_groups(lags: int, season: int, covariate_groups: list[int]) -> dict[str, Tensor]:
    """Covariances over the regressors, each of some weighted sums of them; likely noise first."""
    age = torch.arange(lags).flip(0)
    covariates = sum(covariate_groups)
    single = torch.eye(lags + 2 + 2 * covariates, dtype=torch.float64)

    def averages(members: Tensor) -> Tensor:
        return (members.double() / members.sum(1, keepdim=True)) @ single[:lags]

    spans = 2 ** torch.arange(1, lags.bit_length() + 1)
    level = averages(age[None] < lags)
    directions = {"lags": (single[:lags] - level) / (1 + age[:, None]).sqrt()}
    directions["drift"] = single[lags + 1, None]
    if 1 < season <= lags // 2:
        directions["season"] = averages(age % season == torch.arange(season)[:, None]) - level
    members = torch.arange(covariates).split(covariate_groups) if covariates else []
    for group, columns in enumerate(members):
        directions[f"covariates {group}"] = (
            single[lags + 2 :].unflatten(0, (2, -1))[:, columns].flatten(0, 1)
        )
    directions["mean"] = single[lags, None]
    directions["averages"] = averages(age < spans[:, None])
    return {name: each.T @ each for name, each in directions.items()}
