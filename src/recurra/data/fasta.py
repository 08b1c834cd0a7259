"""DNA, RNA and protein sequences in FASTA files."""

import io
import os
import re
from typing import NamedTuple

from recurra.data.text import read_text
from recurra.errors import RecurraError
from recurra.extras import require

SUFFIXES = frozenset({".fa", ".faa", ".fas", ".fasta", ".ffn", ".fna", ".fsa"})

# Besides letters, a sequence may hold stops and the gaps of an alignment.
_STRAY = re.compile(r"[^A-Za-z*.\-\s]")


class Record(NamedTuple):
    id: str
    """The header's first word."""
    description: str
    """The whole header, without its ">"."""
    sequence: str
    """In upper case."""
    line: int
    """The header's, counted from 1."""


def read_fasta(path: str | os.PathLike[str]) -> list[Record]:
    fasta = require("Bio.SeqIO.FastaIO", f"Reading {path}")
    # Biopython takes any character for a residue, and keeps no line numbers.
    lines, starts = [], []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not line or line.startswith((";", "#")):
            continue
        if line.startswith(">"):
            starts.append(number)
        elif not starts:
            raise RecurraError(f"{path}, line {number}: FASTA must start with a '>' header.")
        elif stray := _STRAY.search(line):
            raise RecurraError(f"{path}, line {number}: {stray[0]!r} is not a base or amino acid.")
        lines.append(line)
    if not starts:
        raise RecurraError(f"{path} holds no sequences.")

    records = []
    parsed = fasta.SimpleFastaParser(io.StringIO("\n".join(lines)))
    for number, (header, letters) in zip(starts, parsed, strict=True):
        if not letters:
            raise RecurraError(f"{path}, line {number}: no sequence follows this header.")
        name = next(iter(header.split()), "")
        records.append(Record(name, header.strip(), "".join(letters.split()).upper(), number))
    return records
