"""Prints a result."""

from io import StringIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamer_replay.evaluation import tables
from streamer_replay.evaluation.results import Result


def as_text(result: Result) -> str:
    text = StringIO()
    console = Console(file=text, highlight=False, force_jupyter=False, width=100)
    print_result(result, slices=False, console=console)
    return text.getvalue()


def print_result(result: Result, slices: bool = True, console: Console | None = None) -> None:
    """Everything is printed as `Text`, which Rich does not read as markup."""
    console = console or Console(highlight=False)
    prose_width = min(console.width, 100)
    # Rich would cut digits off to fit a narrow terminal. It is better that the terminal wraps the line.
    console.width = 240
    console.print(Text(f"{tables.plain(result['source'])}: {tables.headline(result)}"), width=prose_width)
    for table in tables.every(result, slices):
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for i, name in enumerate(table.header):
            drawn.add_column(Text(name), justify="right" if i else "left")
        for row in table.rows:
            drawn.add_row(*map(Text, row))
        console.print(Text(f"\n{table.title}", "bold"), drawn)
        if table.note:
            console.print(Text(table.note, "dim"), width=prose_width)
