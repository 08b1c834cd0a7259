"""What is compared with what. A new comparison is a new table here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from benchmarks.cases import CUSTOM_GATES, STOCK_GATES, Case, Feature, Rule, Shape, Work
from benchmarks.peers import reach
from benchmarks.tables import Column, Ratio, Table

SIZES = {
    "tiny": Shape(1000, 1, 8, 32),
    "small": Shape(200, 16, 16, 64),
    "medium": Shape(100, 32, 64, 128),
    "large": Shape(100, 64, 128, 256),
    "wide": Shape(35, 32, 512, 512),
}
UNTUNED = [
    Shape(500, 3, 5, 8),
    Shape(61, 256, 3, 17),
    Shape(300, 1, 40, 200),
    Shape(150, 7, 13, 50),
    Shape(77, 23, 37, 100),
    Shape(20, 129, 50, 150),
    Shape(43, 10, 300, 333),
    Shape(16, 5, 96, 1024),
]
SENTENCES = [Shape(100, 16, 50, 64), Shape(100, 32, 100, 128), Shape(100, 64, 300, 256)]
SINGLE_ROWS = [Shape(200, 1, units, units) for units in (32, 64, 128)]
FEATURES: dict[Feature, Shape] = {
    "recurrent dropout": SIZES["medium"],
    "lengths [1000, 999]": Shape(1000, 2, 16, 64),
    "short rows": SIZES["medium"],
    "resets": SIZES["medium"],
    "last step": Shape(1000, 16, 16, 64),  # long enough for gradients to become subnormal
}

RECURRA = Column("Recurra", "recurra")
TORCH = Column("torch.nn", "torch")
LOOP = Column("PyTorch loop", "torch")
JAX = Column("JAX scan", "jax")
ONNX = Column("ONNX Runtime", "onnx")
BOUND_ONNX = Column("ONNX with I/O binding", "onnx", (("work", "bound_stream"),))
WITH = Column("with", "recurra")
WITHOUT = Column("without", "recurra", (("feature", None),))


def cases(work: Work, shapes: Iterable[Shape], cells: Iterable[str] = STOCK_GATES) -> list[Case]:
    names = {shape: name for name, shape in SIZES.items()}
    return [Case(work, cell, shape, names.get(shape, "")) for shape in shapes for cell in cells]


def against(title: str, rows: list[Case], *peers: Column, **options) -> Table:
    ratios = [Ratio(f"{peer.title} / Recurra", (peer,), RECURRA) for peer in peers]
    return Table(title, rows, [RECURRA, *peers], ratios, **options)


def stock(title: str, shapes: Iterable[Shape], **options) -> Table:
    ratio = Ratio("faster peer / Recurra", (TORCH, JAX), RECURRA)
    rows = cases("train", shapes)
    return Table(title, rows, [RECURRA, TORCH, JAX], [ratio], rates=True, **options)


def memory(title: str, work: Work, *lengths: int) -> Table:
    rows = cases(work, [Shape(steps, 16, 32, 64) for steps in lengths])
    return against(title, rows, TORCH, quantity="memory", unit="MB")


def reservoir(title: str, work: Work) -> Table:
    peers = Column("ReservoirPy NumPy", "reservoirpy"), Column("ReservoirPy JAX", "reservoirpy_jax")
    rows = cases(work, [Shape(5000, 1, 1, units) for units in (100, 500, 2000)], ["reservoir"])
    return Table(title, rows, [RECURRA, *peers], [Ratio("faster peer / Recurra", peers, RECURRA)])


def on_gpu(rows: list[Case]) -> list[Case]:
    return [replace(case, device="cuda") for case in rows]


CUDNN = Column("cuDNN", "torch")
FUSED = Column("always fused", "recurra", (("feature", "always fused"),))
GPU_TABLES = [
    Table(
        "Drop-ins on a GPU, forward and backward",
        on_gpu(cases("train", [*SIZES.values(), *UNTUNED])),
        [RECURRA, FUSED, CUDNN],
        [Ratio("cuDNN / Recurra", (CUDNN,), RECURRA)],
        threads=(8,),
    ),
    against(
        "Users' cells on a GPU, forward and backward",
        on_gpu(cases("train", [SIZES[name] for name in list(SIZES)[:4]], CUSTOM_GATES)),
        LOOP,
        JAX,
        threads=(8,),
    ),
]

SUITES = {
    "gpu": GPU_TABLES,
    "stock": [stock("Stock cells, forward and backward", SIZES.values())],
    "untuned": [stock("Stock cells at other shapes", UNTUNED, threads=(1, 2))],
    "custom": [
        against(
            "Users' cells, forward and backward",
            cases("train", [SIZES["tiny"], SIZES["small"], SIZES["medium"]], CUSTOM_GATES),
            LOOP,
            JAX,
            rates=True,
        )
    ],
    "spiking": [
        against(
            "The built-in LIF cell with recurrence, forward and backward",
            cases("spiking", [SIZES["tiny"], SIZES["small"], SIZES["medium"]], ["recurrent LIF"]),
            Column("snnTorch", "snntorch"),
            JAX,
        )
    ],
    "ragged": [
        against(
            "Two-layer BiLSTM on packed sentences, forward and backward",
            cases("ragged", SENTENCES, ["LSTM"]),
            TORCH,
        )
    ],
    "inference": [
        against("Inference at batch 1", cases("infer", SINGLE_ROWS), ONNX, rates=True),
        against("Inference at the five shapes", cases("infer", SIZES.values()), ONNX, rates=True),
    ],
    "stream": [
        against(
            "One step from Python",
            cases("stream", [Shape(1, 1, 128, 128)]),
            ONNX,
            BOUND_ONNX,
            unit="µs",
        )
    ],
    "memory": [
        memory("Peak memory in training", "train", 10_000),
        memory("Peak memory with no gradients", "infer", 10_000, 20_000),
    ],
    "rules": [
        against(
            "RTRL on a chunk of a stream",
            cases(
                "rtrl", [Shape(100, b, 8, n) for n in (32, 64) for b in (1, 16)], ["RNN", "LSTM"]
            ),
            LOOP,
            JAX,
        ),
        against(
            "E-prop on a chunk of a stream",
            cases("eprop", [Shape(100, b, 40, 128) for b in (1, 16)], ["LIF", "adaptive LIF"]),
            LOOP,
            JAX,
        ),
    ],
    "rule-memory": [
        Table(
            "Peak memory of a stream in chunks of 100 steps",
            [
                Case(rule, "LSTM", Shape(steps, 4, 8, 32), rule)
                for rule in get_args(Rule)
                for steps in (1_000, 100_000)
            ],
            [RECURRA],
            [],
            quantity="memory",
            unit="MB",
        )
    ],
    "reservoir": [
        reservoir("A reservoir's states, at density 0.1 in float64", "reservoir_run"),
        reservoir("A whole fit: weights, radius, states and ridge", "reservoir_fit"),
    ],
    "hopfield": [
        against(
            "Asynchronous Hebbian recall; the sizes are (flipped units, cues, patterns, units)",
            cases(
                "recall",
                [Shape(n // 10, cues, n // 10, n) for n in (200, 1000) for cues in (1, 16, 100)],
                ["Hopfield"],
            ),
            Column("NumPy loop", "numpy"),
            Column("tuned NumPy", "numpy", (("work", "tuned_recall"),)),
        )
    ],
    "reach": [
        against(
            f"Training an arm to reach within 1 cm in every direction, in {reach.UPDATES} updates",
            cases("reach", [Shape(80, 16, 6, 32)], [reach.RUNGE_KUTTA, reach.EULER]),
            LOOP,
            unit="s",
        )
    ],
    "sorn": [
        against(
            "SORN's 50,000 plastic steps",
            cases("organise", [Shape(50_000, 1, 6, 200)], ["SORN"]),
            Column("NumPy matrix", "numpy"),
            Column("NumPy synapse lists", "numpy", (("work", "tuned_organise"),)),
        )
    ],
    "match-to-sample": [
        against(
            "Training match-to-sample past 95%, with the making of trials and the optimiser",
            cases("match_to_sample", [Shape(50, 32, 24, 100)], ["Dale CTRNN"]),
            LOOP,
            Column("tuned PyTorch loop", "torch", (("work", "tuned_match_to_sample"),)),
            unit="s",
        )
    ],
    "compile": [
        Table(
            "First forward and backward in a new process, importing torch aside",
            cases("train", [Shape(10, 16, 16, 64)], ["LSTM", *CUSTOM_GATES]),
            [Column("empty cache", "recurra"), Column("disk cache", "recurra")],
            [],
            quantity="first call",
            unit="s",
        )
    ],
    "pitfalls": [
        Table(
            "What a feature costs, forward and backward",
            [
                Case("pitfall", cell, shape, feature=feature)
                for feature, shape in FEATURES.items()
                for cell in STOCK_GATES
            ],
            [WITH, WITHOUT],
            [Ratio("with / without", (WITH,), WITHOUT)],
            means=False,
        )
    ],
}
