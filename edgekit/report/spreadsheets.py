"""Tables as CSV and xlsx, in which no name becomes a formula, a link or a number."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

Cell = str | float | None
Tables = Mapping[str, Sequence[Mapping[str, Cell]]]

# What a spreadsheet would compute, or read as a number, a date or a truth value.
_NOT_TEXT = re.compile(r"['\t\r\n]|\s*[=+\-@]|\s*(\.?\d[\d\s.,:/%e+-]*|true|false)$", re.IGNORECASE)
_WIDEST_COLUMN = 60


def to_csv(tables: Tables) -> str:
    """One table, whose first column tells the kinds of row apart. The mark makes Excel read UTF-8."""
    rows = [{"table": title, **row} for title, table in tables.items() for row in table]
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(rows), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({column: _as_text(cell) for column, cell in row.items()} for row in rows)
    return "\ufeff" + text.getvalue()


def to_xlsx(tables: Tables) -> bytes:
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"author": "edgekit"})
        bold, text = book.add_format({"bold": True}), book.add_format({"num_format": "@"})
        for title, rows in tables.items():
            sheet, columns = book.add_worksheet(title), _columns(rows)
            for x, column in enumerate(columns):
                cells = [row.get(column) for row in rows]
                width = max(len(cell) for cell in (column, *cells) if isinstance(cell, str))
                sheet.set_column(x, x, min(width, _WIDEST_COLUMN) + 4)
                sheet.write_string(0, x, column, bold)
                for y, cell in enumerate(cells, 1):
                    if isinstance(cell, str):
                        sheet.write_string(y, x, cell.encode(errors="backslashreplace").decode(), text)
                    elif cell is not None:
                        sheet.write_number(y, x, cell)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(rows), len(columns) - 1)
    return file.getvalue()


def _columns(rows: Sequence[Mapping[str, Cell]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _as_text(cell: Cell) -> Cell:
    return f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.match(cell) else cell
