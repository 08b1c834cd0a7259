"""The kernel that starts a block: it fills in the table and packs the weights."""

from recurra.engine.gpu.layout import Layout
from recurra.engine.gpu.source import Listing, Source
from recurra.engine.planning.plan import Buffer

_SHARE = 512  # weights of each tile, for one program
_WORDS_STEP = 32  # Triton may build a C module for each signature, so there are few


def emit_opening(layout: Layout) -> tuple[Listing, int]:
    """With its number of programs. It takes the workspace, then the table's words, then zeros."""
    source = Source()
    with source.block("if tl.program_id(0) == 0"):
        for number in range(layout.words):
            source.line(f"tl.store(memory.to(tl.pointer_type(tl.int64)) + {number}, word{number})")
    place = source.fixed(f"tl.program_id(0) * {_SHARE} + tl.arange(0, {_SHARE})")
    for tile, start in layout.packed.items():
        weight, (_, width, run) = tile.weight, tile.shape
        word = layout.word_of(Buffer("matrix", weight.shared))
        down, across = (word + 2, word + 1) if weight.transposed else (word + 1, word + 2)
        row = source.let(f"{place} // {width * run} * {run} + {place} % {run}")
        column = source.let(f"{place} // {run} % {width}")
        value = source.let(
            f"tl.load(word{word}.to(tl.int64).to(tl.pointer_type({layout.float}))"
            f" + ({row} + {weight.rows.start}) * word{down}"
            f" + ({column} + {weight.columns.start}) * word{across},"
            f" ({row} < {len(weight.rows)}) & ({column} < {len(weight.columns)}), 0)"
        )
        source.line(f"tl.store(memory + {start} + {place}, {value}, {place} < {tile.size})")
    words = [(f"word{n}", "i64") for n in range(-(-layout.words // _WORDS_STEP) * _WORDS_STEP)]
    programs = -(-max((tile.size for tile in layout.packed), default=1) // _SHARE)
    return Listing("opening", (layout.parameters[0], *words), source.text(), 4), programs
