"""Six ways to learn one memory task, from the same weights and on the same trials.

A stream of random values goes by, and a cue marks one. The network must report it at the end.
Each rule has one setting, chosen from a grid on other seeds: the learning rate, or for the
reservoir a scale of its weights.
"""

import copy
import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from statistics import median
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from recurra import cells, neuro
from recurra.analysis.drawing import COLOURS, GREY, restyle
from recurra.engine.cpu.memory import release_idle
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent, Stack
from recurra.learning import BPTT, RTRL, UORO, EProp, Rule, TruncatedBPTT
from recurra.learning.online import BLOCK_STEPS
from recurra.models.reservoirs.readouts import Ridge

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BATCH, WINDOW, CHECKS = 32, 10, 20
RULES: dict[str, tuple[Rule, float]] = {
    "BPTT": (BPTT(), 0.1),
    "truncated BPTT": (TruncatedBPTT(WINDOW), 0.03),
    "RTRL": (RTRL(), 0.1),
    "UORO": (UORO(), 0.03),
    "e-prop": (EProp(), 0.1),
}
RESERVOIR_SCALE = 0.03


def write(trial: neuro.Script) -> None:
    values = torch.randn(trial.steps, trial.batch_size, 1)
    cued = torch.arange(trial.steps)[:, None] == trial["cued step"]
    trial.show("value", values, "stream")
    trial.show("cue", 1, cued)
    trial.expect((values * cued[..., None]).sum(0), "report")


TASK = neuro.TrialTask(
    write,
    dt=1,
    periods={"stream": 39, "report": 1},
    inputs={"value": 1, "cue": 1},
    conditions={"cued step": range(39)},
    outputs=1,
)


@dataclass
class Record:
    updates: list[int] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    """On trials that no rule trains on."""
    cosines: list[float] = field(default_factory=list)
    ticks: list[float] = field(default_factory=list)
    """The processor's time before each update."""
    memory: dict[int, int] = field(default_factory=dict)
    """The peak bytes of an update, by the trial's length."""

    @property
    def milliseconds(self) -> float:
        """Of a median update, which leaves out compiling and scoring."""
        return 1000 * median(end - start for start, end in pairwise(self.ticks))


def run(*, units: int = 16, updates: int = 1000, longest: int = 4000) -> Outcome:
    cell = cells.GRU(TASK.input_size, units, reset_after=True, chrono=40)
    network = Stack(Recurrent(cell), nn.Linear(units, 1))
    seed = int(torch.randint(2**31, ()))
    checks = range(0, updates, max(1, updates // CHECKS))
    records = {}
    for name, (rule, rate) in RULES.items():
        stream = Stream(seed)
        records[name] = descend(copy.deepcopy(network), rule, rate, checks, stream)
    records["reservoir"] = regress(copy.deepcopy(network), RESERVOIR_SCALE, checks, stream)
    for steps in (longest // 100, longest // 10, longest):
        trials = TASK.sample(BATCH, stream=steps - 1)
        for name, (rule, _) in RULES.items():
            records[name].memory[steps] = peak_bytes(partial(cell_gradient, network, rule, trials))
        work = partial(collect, network, Ridge(units, 1), trials.inputs, trials.targets)
        records["reservoir"].memory[steps] = peak_bytes(work)

    measures = {}
    for name, record in records.items():
        exact = name in ("BPTT", "RTRL")
        measures[f"{name}, MSE"] = Measure(record.errors[-1], Target(most=0.01) if exact else None)
    for name in list(RULES)[1:]:
        target = Target(least=0.9999) if name == "RTRL" else None
        measures[f"{name}, cosine with BPTT"] = Measure(median(records[name].cosines), target)
    for name, record in records.items():
        measures[f"{name}, ms an update"] = Measure(record.milliseconds)
    for name, record in records.items():
        measures[f"{name}, MB at {longest:,} steps"] = Measure(record.memory[longest] / 1e6)
    return Outcome(measures, partial(_draw, records))


class Stream:
    """The task, with the same trials for every rule, whatever random numbers the rule draws."""

    input_size, output_size, dt = TASK.input_size, TASK.output_size, TASK.dt

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.served: list[neuro.Trials] = []

    def sample(self, batch_size: int, **_: object) -> neuro.Trials:
        self.served.append(TASK.sample(batch_size, seed=self.seed + 1 + len(self.served)))
        return self.served[-1]


def descend(network: Stack, rule: Rule, rate: float, checks: range, stream: Stream) -> Record:
    record = Record([*checks, checks.stop])

    def watch(update: int) -> None:
        record.ticks.append(time.process_time())
        if update in record.updates:
            record.errors.append(neuro.score(network, TASK, seed=stream.seed).loss)
            trials = TASK.sample(BATCH)
            own, true = (cell_gradient(network, each, trials) for each in (rule, BPTT()))
            record.cosines.append(torch.cosine_similarity(own, true, 0, eps=1e-30).item())

    neuro.train(
        network,
        stream,
        rule,
        updates=checks.stop,
        batch_size=BATCH,
        learning_rate=rate,
        watch=watch,
        quiet=True,
    )
    watch(checks.stop)
    return record


def cell_gradient(network: Stack, rule: Rule, trials: neuro.Trials) -> Tensor:
    """The readout's is left out, since every rule gets it right."""
    rule.backward(network, trials.inputs, (trials.targets, trials.mask), neuro.trial_loss)
    parts = [x.grad.flatten() for x in network[0].parameters() if x.grad is not None]
    network.zero_grad()
    return torch.cat(parts)


@torch.no_grad()
def regress(network: Stack, scale: float, checks: range, stream: Stream) -> Record:
    """The cell stays fixed, and the readout is the best for the trials served so far."""
    for weight in network[0].parameters():
        weight.mul_(scale if weight.ndim == 2 else 1)
    weight, bias = network[1].parameters()
    record, ridge = Record([*checks, checks.stop]), Ridge(weight.shape[1], 1)
    inputs = torch.cat([each.inputs for each in stream.served], 1).split(BATCH, 1)
    targets = torch.cat([each.targets for each in stream.served], 1).split(BATCH, 1)
    for update in range(checks.stop + 1):
        record.ticks.append(time.process_time())
        if update in record.updates:
            record.errors.append(neuro.score(network, TASK, seed=stream.seed).loss)
        if update < checks.stop:
            collect(network, ridge, inputs[update], targets[update])
            weight[:], bias[:] = ridge.solve(0.0)
    return record


@torch.no_grad()
def collect(network: Stack, ridge: Ridge, inputs: Tensor, targets: Tensor) -> None:
    state = None
    for block in inputs.split(BLOCK_STEPS):
        activity, state = network[0](block, state)
    ridge.add(activity[-1], targets[-1])


def peak_bytes(work: Callable[[], object]) -> int:
    """The peak of torch's allocator plus that of NumPy's, which holds the engine's buffers."""
    work()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces itself
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [x for x in profile.kineto_results.events() if x.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    release_idle()
    tracemalloc.start()
    try:
        work()
        pooled = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return pooled + max(accumulate((event.nbytes() for event in events), initial=0))


def _draw(records: dict[str, Record], figure: "Figure") -> None:
    figure.set_size_inches(11, 3.5)
    learning, agreement, cost, memory = restyle(*figure.subplots(1, 4, width_ratios=[5, 4, 3, 4]))
    for (name, record), colour in zip(records.items(), COLOURS, strict=False):
        # RTRL's curves lie on BPTT's.
        style: dict[str, Any] = {"color": colour, "linestyle": "--" if name == "RTRL" else "-"}
        learning.semilogy(record.updates, record.errors, label=name, **style)
        if record.cosines:
            agreement.plot(record.updates, record.cosines, **style)
        bar = cost.barh(name, record.milliseconds, color=colour)
        cost.bar_label(bar, fmt="%.1f", padding=2, fontsize="small")
        megabytes = [size / 1e6 for size in record.memory.values()]
        memory.loglog(list(record.memory), megabytes, marker="o", markersize=3, **style)
    learning.set(xlabel="updates", ylabel="mean squared error on new trials")
    agreement.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    agreement.set(xlabel="updates", ylabel="cosine with the true gradient")
    cost.set(xlabel="CPU time an update (ms)", yinverted=True)
    cost.margins(x=0.25)
    memory.set(xlabel="steps in a trial", ylabel="peak memory of an update (MB)")
    figure.legend(loc="outside lower center", ncols=len(records), frameon=False)
