"""Seeded damage to JSON and to files, and a cap on memory. RECURRA_FUZZ=50 tries 50 times more."""

import json
import os
import shutil
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from recurra.saving import read_model, write_model

EFFORT = int(os.environ.get("RECURRA_FUZZ", 1))
GONE = object()
ODD_VALUES = (
    *(GONE, None, True, 0, -1, 3, 4000, 10**9, 10**30, 10**400, 0.5, 1e300, float("nan")),
    *("", "x", "os:abort", [], [1], ["x"], [[]], {}, {"x": 1}),
)


def places(value, path=()):
    """The paths into nested lists and dicts. Long ones show their first and last items."""
    if isinstance(value, list | dict):
        keys = list(value) if isinstance(value, dict) else list(range(len(value)))
        for key in keys if len(keys) < 40 and isinstance(value, dict) else {*keys[:3], *keys[-1:]}:
            yield (*path, key)
            yield from places(value[key], (*path, key))


def edited(document, chance):
    """A copy with one odd value, and where that is."""
    document = parent = deepcopy(document)
    *path, last = place = chance.choice(sorted(places(document), key=str))
    for key in path:
        parent = parent[key]
    if (value := chance.choice(ODD_VALUES)) is GONE:
        del parent[last]
    else:
        parent[last] = value
    return document, f"{place} = {'nothing' if value is GONE else value!r:.20}"


def resave(source, target, edit):
    """A model whose checksum is right although `edit(model, weights)` has changed it."""
    model, weights = read_model(source)
    shutil.rmtree(target, ignore_errors=True)
    write_model(target, *edit(json.loads(json.dumps(model)), weights), overwrite=False)


@contextmanager
def memory_cap(spare_bytes=2**30):
    """Where the system shows this process's size, it may grow by only so much."""
    status = Path("/proc/self/statm")
    if not status.exists():
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    size = int(status.read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
