"""Tables of text cells as plain text, Markdown, LaTeX and CSV. The first row is the header."""

import csv
import io
import re

from wandersplat.utils.errors import escape_control_characters

type Table = list[list[str]]

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        **{character: "\\" + character for character in "&%$#_{}"},
    }
)
_MARKDOWN_SYNTAX = re.compile(r"([\\|*_`<>&]|\](?=[(\[]))")
_FORMULA_PREFIXES = tuple("=+-@")


def format_text_table(table: Table) -> str:
    """Return aligned columns: the first one to the left, and the others to the right."""
    table = _escape_cells(table)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table)


def format_markdown_table(table: Table) -> str:
    """Return a Markdown table in which no cell is interpreted as markup."""
    header, *rows = ([_MARKDOWN_SYNTAX.sub(r"\\\1", cell) for cell in row] for row in _escape_cells(table))
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_latex_table(table: Table) -> str:
    """Return a LaTeX `tabular` in which no cell is interpreted as markup."""
    header, *lines = (
        " & ".join("{" + cell.translate(_LATEX_ESCAPES) + "}" for cell in row) + r" \\" for row in _escape_cells(table)
    )
    alignments = "ll" + "r" * (len(table[0]) - 2)
    return "\n".join([rf"\begin{{tabular}}{{{alignments}}}", header, r"\hline", *lines, r"\end{tabular}"])


def format_csv_table(table: Table) -> str:
    """Return CSV. A cell that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else cell for cell in row]
        for row in _escape_cells(table)
    )
    return text.getvalue().rstrip("\n")


def _escape_cells(table: Table) -> Table:
    return [[escape_control_characters(cell) for cell in row] for row in table]
