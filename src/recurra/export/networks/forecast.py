"""Series in their own units in, forecasts and their bounds out."""

from typing import Any

import numpy as np
import pandas as pd

from recurra.data.series.panel import Panel
from recurra.export import drafts
from recurra.export.builder import Graph, Value, join_features
from recurra.export.drafts import Case, Draft, Random
from recurra.export.layers import run_layer
from recurra.export.networks import series
from recurra.export.padding import Padding
from recurra.export.rows import rowwise

OUTPUTS = "lower", "median", "upper"


def draft(model: Any, network: Any) -> list[Draft]:
    graph, options, names = Graph(), model.options, model.format.columns.targets
    targets = graph.input("targets", np.float64, "time", "batch", len(names))
    seen = (~targets.is_nan()).to(np.int64).op("CumSum", 0).reduce("Sum", -1)
    begun = (seen > 0).to(np.int64).shaped()
    scaled = series.scale_targets(targets, model.scaling, options.context)
    covariates, (centred, ahead) = _covariates(graph, model, begun)

    history = join_features([scaled.history, *covariates]).slice(0, -1, -options.context - 1, -1)
    padding = Padding(history, begun.reduce("Sum", 0).at_most(options.context))
    outputs, _ = run_layer(network.encoder, padding.turned(history), None, padding)

    level, scale = scaled.levels.take(-1), scaled.scale
    per_scale = 1 / scale.where(scale > 0, np.inf)
    mean = ((scaled.mean - level) * per_scale).without_nan().to(np.float32)
    lags = ((series.last(scaled.levels, options.lags) - level) * per_scale).to(np.float32)
    linear = _regress(network.linear, lags.where(~lags.is_nan(), mean), mean, centred)

    def quantiles(given: Any) -> Any:
        summary, ahead, linear = given
        return network.quantiles(linear, network.decode(summary, ahead, linear)).unbind()

    changes = rowwise(quantiles, (padding.last(outputs), ahead, linear), 1)
    level, scale, moving, least = (x.unsqueeze(1) for x in (level, scale, *scaled[-2:]))
    for name, change in zip(OUTPUTS, changes, strict=True):
        change = change.where(moving, change - changes[1]).to(np.float64)
        forecast = (level + scale * change).at_least(least)
        graph.output(name, forecast, "batch", options.horizon, len(names))

    described = [
        {"name": each.name, "role": each.role, "categories": each.categories}
        for each in model.scaling.covariates
    ]
    facts = {"targets": names, "covariates": described, "horizon": options.horizon}
    facts |= {"coverage": options.coverage, "clock": model.describe()["clock"]}
    return [Draft(graph, lambda *sizes: _draw(model, network, *sizes), facts)]


def _regress(regression: Any, lags: Value, mean: Value, known: Value | None) -> Value:
    """The `Autoregression`'s (batch, horizon, targets) changes; `lags` are time first."""
    sizes = [regression.lags, 1, 1, regression.covariates, regression.covariates]
    by_lag, by_mean, drift, now, ahead = regression.weights.split(sizes, -1)
    change = lags.op("Einsum", by_lag, equation="lnt,thl->nht")
    change = change + mean.unsqueeze(1) * by_mean[..., 0].T + drift[..., 0].T
    if known:
        change = change + known.take(0, 1).op("Einsum", now, equation="nk,thk->nht")
        change = change + known.slice(1, 1).op("Einsum", ahead, equation="nhk,thk->nht")
    return change.shaped(*drift.shape[1::-1])


def _covariates(graph: Graph, model: Any, begun: Value) -> tuple[list[Value], tuple[Any, Any]]:
    """Their features in the context, and what is known ahead, for `Regressors` and `Windows`."""
    horizon, lags, context = model.options.horizon, model.options.lags, model.options.context
    scaling, steps = model.scaling, max(lags, context)
    axes = "time_and_horizon", "batch"
    history, known = [], []
    if scaling.covariates:
        columns = graph.input("covariates", np.float64, *axes, len(scaling.covariates))
        columns = columns.where((begun.pad(0, 0, horizon, 1) > 0).unsqueeze(-1), np.nan)
    for at, covariate in enumerate(scaling.covariates):
        column = columns.slice(-1, at, at + 1).shaped(1)
        past = column.slice(0, 0, -horizon)
        history.append(series.encode_covariate(past, covariate, scaling.memory, context))
        if covariate.role == "known":
            known.append(series.encode_covariate(column, covariate, 0, steps + horizon))
    if model.format.clock.cycles:
        times = series.last(graph.input("times", np.int64, *axes), steps + horizon, 0)
        known.append(series.calendar(times, model.format.clock))
        history.append(known[-1].slice(0, -context - horizon, -horizon))
    if not known:
        return history, (None, None)
    features = join_features(known)
    within = (series.last(begun, lags, 0) > 0).unsqueeze(-1)
    usual, _ = series.mean_of(features.slice(0, -lags - horizon, -horizon).where(within, np.nan), 0)

    def final(values: Value, count: int) -> Value:
        return values.slice(0, -count).swap_leading_axes().shaped(count, *values.row)

    return history, (final(features - usual, 1 + horizon), final(features, horizon))


def _draw(model: Any, network: Any, random: Random, steps: int, batch_size: int) -> Case:
    """Random walks with gaps, and the model's own forecasts of them."""
    horizon, covariates = model.options.horizon, model.scaling.covariates
    steps = 1 + (steps - 1) * (model.scaling.memory + model.options.context) // 7
    lengths = drafts.draw_lengths(random, steps, batch_size).numpy()
    shape = batch_size, steps + horizon
    targets = 5 + random.normal(size=(*shape, len(model.scaling.units))).cumsum(1)
    ages = np.arange(steps + horizon) - (steps - lengths[:, None])
    gaps = (random.random(targets.shape) < 0.1) & (ages > 0)[..., None]
    targets[gaps | (ages < 0)[..., None]] = targets[:, steps:] = np.nan

    rows, codes, table = ages >= 0, np.empty((*shape, len(covariates))), {}
    for at, covariate in enumerate(covariates):
        if covariate.categories is None:
            codes[..., at] = cells = random.normal(covariate.mean, covariate.spread, shape)
        else:
            codes[..., at] = picks = random.integers(covariate.width, size=shape)
            cells = np.array(covariate.categories, object)[picks]
        missing = random.random(shape) < 0.1
        codes[missing, at] = cells[missing] = np.nan
        table[covariate.name] = pd.Series(cells[rows], dtype=cells.dtype)

    members, places = rows.nonzero()
    starts = np.flatnonzero(ages[rows] == 0)
    keys, recorded = list(map(str, range(batch_size))), np.ones(len(members), bool)
    layout = keys, starts, starts + lengths, members, places, recorded
    panel = Panel(*layout, targets[rows], pd.DataFrame(table), simultaneous=False)
    forecasts = model._origins(panel).forecast(network, panel.ends - 1, model.options.context)
    inputs = {"targets": targets[:, :steps].swapaxes(0, 1)}
    if covariates:
        inputs["covariates"] = codes.swapaxes(0, 1)
    if model.format.clock.cycles:
        times = model.format.clock.times(np.arange(steps + horizon)).astype(np.int64)
        inputs["times"] = np.broadcast_to(times, shape).T
    return inputs, dict(zip(OUTPUTS, forecasts, strict=True))
