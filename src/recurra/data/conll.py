"""Sentences with a tag for each word: CoNLL-U, CoNLL's columns, JSON, text and Python lists."""

import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_comment_line, parse_id_value, parse_line

from recurra.data.records import is_json, parse_records
from recurra.data.tables import read_table
from recurra.data.text import lines_of, read_text, standardize
from recurra.data.word_columns import (
    ONE_WORD_NAMES,
    TAG_NAMES,
    WORD_NAMES,
    Line,
    WordColumns,
    blocks_of,
    find_header,
    holds_columns,
)
from recurra.errors import RecurraError

TAG_FIELDS = DEFAULT_FIELDS[2:]
# In these fields "_" is an answer. In the others it means that nobody has given one.
OPTIONAL_FIELDS = "feats", "misc"
SHEET_SUFFIXES = ".tsv", ".csv"
COLUMN_SUFFIXES = ".conllu", ".conll", ".conllx", ".iob", ".iob2", ".bio", *SHEET_SUFFIXES

_CONLLU_START = re.compile(r"(1|1-\d+|0\.1)(\t[^\t]*| +\S+){9}")


class Sentence(NamedTuple):
    words: list[str]
    tags: Sequence[str | None] = ()
    """None for a word that has none."""
    id: Any = None


def read_tagged(source: Any, target: str | None) -> list[Sentence]:
    """From a file, (words, tags) pairs, or records. `target` is a field or a column's number."""
    if isinstance(source, str | os.PathLike):
        name, text = os.fspath(source), read_text(source)
        if is_json(text, name):
            sentences = [_tagged(item, where, target) for where, item in _json_items(text, name)]
        elif _is_conllu(blocks := blocks_of(text), name):
            sentences = _from_conllu(blocks, name, _conllu_field(target, name))
        else:
            sentences = _tagged_columns(WordColumns(blocks, name, target))
    else:
        name = "The data"
        sentences = [_tagged(item, where, target) for where, item in _items(source)]
    if all(tag is None for sentence in sentences for tag in sentence.tags):
        raise RecurraError(f"{name} has no {target or 'tags'}. See --target.")
    return sentences


def read_words(source: Any, target: str | None, known_tags: Container[str]) -> list[Sentence]:
    """The same sources with or without their tags, or text with a sentence a line."""
    if not isinstance(source, str | os.PathLike):
        return [_untagged(item, where) for where, item in _items(source)]
    name, text = os.fspath(source), read_text(source)
    if is_json(text, name):
        return [_untagged(item, where) for where, item in _json_items(text, name)]
    blocks = blocks_of(text)
    if _is_conllu(blocks, name):
        return _from_conllu(blocks, name, "form")
    if not find_header(blocks, target) and not holds_columns(blocks, known_tags):
        if not name.lower().endswith(COLUMN_SUFFIXES):
            return [Sentence(line.split()) for line in lines_of(text)]
        if texts := _one_column_of_sentences(text, name):
            return [Sentence(each.split()) for each in texts]
    return _untagged_columns(WordColumns(blocks, name, target))


def _one_column_of_sentences(text: str, name: str) -> list[str]:
    if not name.lower().endswith(SHEET_SUFFIXES) or re.match(r"[^\n]*\t|\S*[,;]\S", text):
        return []
    table = read_table(name)
    texts = table.texts(table.columns[0])
    return texts if len(table.columns) == 1 and any(" " in each for each in texts) else []


def _is_conllu(blocks: list[list[Line]], name: str) -> bool:
    first = next((line.text for block in blocks for line in block if line.text[0] != "#"), "")
    return name.lower().endswith(".conllu") or bool(_CONLLU_START.fullmatch(first.strip()))


def _conllu_field(target: str | None, name: str) -> str:
    fields = {str(at): field for at, field in enumerate(DEFAULT_FIELDS, 1)}
    field = "upos" if target is None else fields.get(target, target.lower())
    if field not in TAG_FIELDS:
        raise RecurraError(f"{name} is CoNLL-U, so --target is one of {', '.join(TAG_FIELDS)}.")
    return field


def _from_conllu(blocks: list[list[Line]], name: str, field: str) -> list[Sentence]:
    # The other fields stay text: parsing them would take most of the time.
    parsers = {"id": lambda cells, at: parse_id_value(cells[at])}
    sentences = []
    for block in blocks:
        words: list[str] = []
        tags: list[str | None] = []
        metadata: dict[str, str | None] = {}
        for number, line in block:
            text = line.strip()
            if text[0] == "#":
                metadata.update(parse_comment_line(text) if "sent_id" in text else ())
                continue
            try:
                token = parse_line(text, (*DEFAULT_FIELDS, "surplus"), parsers)
                if len(token) != len(DEFAULT_FIELDS):
                    raise ParseException("A word's line must have 10 fields.")
                # Multiword tokens (1-2) and empty nodes (8.1) are not words.
                if isinstance(token["id"], tuple):
                    continue
                if token["id"] != len(words) + 1:
                    raise ParseException(f"Expected word {len(words) + 1}, or a blank line.")
            except (ParseException, ValueError) as error:  # the latter for a huge number
                raise RecurraError(f"{name}, line {number}: not CoNLL-U. {error}") from None
            tag = token[field].strip()
            words.append(token["form"].strip())
            tags.append(None if tag in ("_", "") and field not in OPTIONAL_FIELDS else tag)
        if words:
            sentences.append(Sentence(words, tags, metadata.get("sent_id")))
    return sentences


def _tagged_columns(columns: WordColumns) -> list[Sentence]:
    words, tags = columns.words(), columns.tags()
    if not columns.holds_whole_sentences():
        return [Sentence(w, [tag or None for tag in t]) for w, t in zip(words, tags, strict=True)]
    rows = enumerate(zip(chain(*words), chain(*tags), strict=True), 1)
    return [_tagged(pair, f"{columns.name}, sentence {number}", None) for number, pair in rows]


def _untagged_columns(columns: WordColumns) -> list[Sentence]:
    if not columns.holds_whole_sentences():
        return [Sentence(words) for words in columns.words()]
    rows = zip_longest(chain(*columns.words()), columns.ids())
    return [Sentence(text.split(), id=name) for text, name in rows]


def _items(source: Any) -> list[tuple[str, Any]]:
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        source = source.to_dict("records")
    if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes):
        raise RecurraError("The data must be a path, a list of sentences or a DataFrame of them.")
    return [(f"Sentence {number}", item) for number, item in enumerate(source, 1)]


def _json_items(text: str, name: str) -> list[tuple[str, Any]]:
    document, lines = parse_records(text, name)
    items = document if isinstance(document, list) else [document]
    if lines is None:
        return [(f"{name}, sentence {number}", item) for number, item in enumerate(items, 1)]
    return [(f"{name}, line {line}", item) for line, item in zip(lines, items, strict=True)]


def _tagged(item: Any, where: str, target: str | None) -> Sentence:
    if isinstance(item, Mapping):
        tags = _lookup(item, TAG_NAMES if target is None else [target], where)
    elif _is_pair(item):
        tags = item[1]
    else:
        raise RecurraError(f"{where}: expected a pair of lists, (words, tags), not {item!r:.60}.")
    sentence, tags = _untagged(item if isinstance(item, Mapping) else item[0], where), _split(tags)
    if len(tags) != len(sentence.words):
        raise RecurraError(f"{where} has {len(sentence.words)} words but {len(tags)} tags.")
    # pandas marks a missing tag with NaN, which differs from itself.
    return sentence._replace(tags=[None if t is None or t != t else str(t) for t in tags])


def _untagged(item: Any, where: str) -> Sentence:
    name = None
    if isinstance(item, Mapping):
        if any(isinstance(item.get(key), str) for key in ONE_WORD_NAMES):
            raise RecurraError(
                f"{where} is one word's row. Give a row a sentence, with lists of words and tags, "
                "as from table.groupby(SENTENCE_COLUMN).agg(list)."
            )
        item, name = _lookup(item, WORD_NAMES, where), item.get("id")
    elif _is_pair(item) and (isinstance(item, tuple) or not isinstance(item[1], str)):
        is_two_words = all(isinstance(part, str) and " " not in part for part in item)
        item = item if is_two_words else item[0]
    words = _split(item)
    if not all(isinstance(word, str) for word in words):
        raise RecurraError(f"{where}: expected text or a list of words, not {item!r:.60}.")
    return Sentence([standardize(str(word)) for word in words], id=name)


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _split(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.split()
    return list(value) if isinstance(value, Iterable) else [value]


def _lookup(record: Mapping[str, Any], keys: Sequence[str], where: str) -> Any:
    for key in keys:
        if key in record:
            return record[key]
    raise RecurraError(f"{where} has no {keys[0]!r}. It has: {', '.join(map(str, record))}.")
