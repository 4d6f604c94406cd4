"""Reads a CSV or JSON Lines file in which each line is a task, and each column a variable."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from cubespec.manifests.encoding import decode
from cubespec.manifests.errors import ManifestError

DELIMITERS = ",;\t|"
LONGEST_CELL = 1 << 20

Row = dict[str, str]


def read_tasks(data: bytes, file: str) -> list[Row]:
    """Every row has the same variables. Raises ManifestError, which names the line."""
    text = decode(data, file)
    if (nul := text.find("\0")) >= 0:
        raise ManifestError(
            "this is not a text file; save it as CSV or JSON Lines", file, text.count("\n", 0, nul) + 1
        )
    is_json = re.match(r"\s*(?:\[\s*)?\{", text) or file.lower().endswith((".json", ".jsonl", ".ndjson"))
    if not (rows := _from_json(text, file) if is_json else _from_table(text, file)):
        raise ManifestError(
            "it has no tasks: write a line of column names, and then a line for each task", file, 1
        )
    return rows


def _variable_names(columns: Iterable[str], file: str, line: int) -> dict[str, str]:
    """By column. A shell can read only letters, digits and `_`, so anything else becomes `_`."""
    columns_of: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"\W", "_", column.strip())
        if not name or name[0].isdigit():
            problem = f"{column[:60]!r} cannot name a variable; is this the line with the columns' names?"
            raise ManifestError(problem, file, line)
        if name in columns_of:
            problem = (
                f"the columns {columns_of[name][:60]!r} and {column[:60]!r} are both the variable {name[:60]}"
            )
            raise ManifestError(problem, file, line)
        columns_of[name] = column
    return {column: name for name, column in columns_of.items()}


def _documents(text: str, file: str) -> Iterator[tuple[int, object]]:
    """With the line on which each begins. One may span lines."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"\S").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            document, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ManifestError(f"this is not JSON: {error.msg}", file, error.lineno) from None
        except (RecursionError, ValueError):
            raise ManifestError("it is nested too deeply, or has too long a number", file, line) from None
        yield from ((line, it) for it in (document if isinstance(document, list) else [document]))
        line += text.count("\n", start.start(), position)


def _from_json(text: str, file: str) -> list[Row]:
    """A value that is not text is given as JSON. One that is null or missing is empty."""
    objects, columns = [], dict[str, None]()
    for line, document in _documents(text, file):
        if not isinstance(document, dict):
            raise ManifestError('each task must be an object, such as {"id": 7}', file, line)
        if document.keys() - columns.keys():
            _variable_names(columns := columns | dict.fromkeys(document), file, line)
        objects.append(document)
    names = _variable_names(columns, file, 1)
    return [{name: _as_text(it.get(key)) for key, name in names.items()} for it in objects]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _table_lines(text: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """Without those that are blank. The first says what separates the cells."""
    stated = re.match(r'"?sep=(.)"?\n', text)  # As Excel writes and reads it.
    text = "\n" + text[stated.end() :] if stated else text
    heading = re.sub(r'"[^"]*"', "", text[:100_000].lstrip()).partition("\n")[0]
    delimiter = stated[1] if stated else max(DELIMITERS, key=heading.count)
    csv.field_size_limit(LONGEST_CELL)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ManifestError(f"this is not CSV ({error}); check its quotation marks", file, line) from None


def _from_table(text: str, file: str) -> list[Row]:
    lines = _table_lines(text, file)
    first, heading = next(lines, (1, []))
    columns = [position for position, cell in enumerate(heading) if cell.strip()]
    names, rows = _variable_names((heading[it] for it in columns), file, first).values(), []
    for line, cells in lines:
        unnamed = [at for at, cell in enumerate(cells) if cell.strip() and at not in columns]
        if unnamed or len(cells) <= columns[-1]:
            fault = (
                f"its cell {unnamed[0] + 1} has no column name"
                if unnamed
                else f"it has only {len(cells)} cells"
            )
            problem = f"{fault}. Line {first} must name the columns, and every later line be one task"
            raise ManifestError(problem, file, line)
        if cells == heading:
            raise ManifestError(f"it repeats the column names of line {first}; remove it", file, line)
        rows.append({name: cells[at] for name, at in zip(names, columns, strict=True)})
    return rows
