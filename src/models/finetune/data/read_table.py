"""Read the rows of a CSV or Parquet file. rows.cpp embeds and runs this file.

Standard input has one line: the text of a CSV file, or the path of a Parquet file. Each row gets a
line of standard output: its number, and then a JSON object or the reason why it gives none.
"""

import csv
import io
import json
import sys
from collections.abc import Iterator
from typing import Any

Row = tuple[int, dict[str, Any] | str]

MOST_CELL_CHARACTERS = 16 << 20


def header_width(text: str, delimiter: str) -> int:
    return len(next(csv.reader([text.lstrip("\n").partition("\n")[0]], delimiter=delimiter)))


def csv_rows(text: str) -> Iterator[Row]:
    """Spreadsheets write commas, semicolons or tabs, and some a first line that says which."""
    csv.field_size_limit(MOST_CELL_CHARACTERS)
    if text.startswith("sep=") and text[5:6] == "\n":
        text = text[5:]
    delimiter = max(",;\t", key=lambda candidate: header_width(text, candidate))
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"
    )
    names: list[str] = []
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            sys.exit(f"the quotes of the row in line {line} do not match: {error}")
        if cells is None:
            return
        if not any(cell.strip() for cell in cells):
            continue
        if not names:
            names = [cell.strip() for cell in cells]
            if twice := [name for name in names if name and names.count(name) > 1]:
                sys.exit(f"it has two columns named {json.dumps(twice[0])}")
        elif any(cell.strip() for cell in cells[len(names) :]):
            cause = f"it has {len(cells)} cells for {len(names)} columns"
            yield line, f"{cause}. A text that holds {delimiter!r} needs quotes around it"
        else:
            yield line, {name: cell for name, cell in zip(names, cells, strict=False) if cell}


def without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """In Parquet, each object of a column has the keys of all."""
    return {key: value for key, value in pairs if value is not None}


def parquet_rows(path: str) -> Iterator[Row]:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    number = 0
    # By its descriptor, since DuckDB takes a name as a pattern or an address.
    with open(path, "rb") as file:
        name = f"/dev/fd/{file.fileno()}"
        try:
            connection.execute("select to_json(whole_row) from read_parquet(?) whole_row", [name])
            while rows := connection.fetchmany(256):
                for (row,) in rows:
                    number += 1
                    yield (
                        number,
                        json.loads(
                            row, object_pairs_hook=without_nulls, parse_constant=lambda _: None
                        ),
                    )
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(name, path)
            sys.exit(f"it cannot be read as Parquet: {cause}")


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    rows = csv_rows(request["csv"]) if "csv" in request else parquet_rows(request["parquet"])
    for number, row in rows:
        text = row if isinstance(row, str) else json.dumps(row, ensure_ascii=False)
        sys.stdout.buffer.write(f"{number} {text}\n".encode())


if __name__ == "__main__":
    main()
