"""`streamer.train` and `streamer.evaluate`: the two commands as functions, on frames or files, with no Kafka.

A frame is written to a temporary Parquet file and read like any other table. So it gets the same checks, and
gives the same model as the command would.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from streamer.clock import now_ms
from streamer.config import Config, load_config, parse_config
from streamer.errors import EventError, StreamerError
from streamer.frames import is_frame
from streamer.frames.columns import to_arrow
from streamer.logs import get_logger
from streamer.monitoring.text import TextTable
from streamer.service import offline
from streamer.serving.model import ServedModel
from streamer.serving.scorer import Scorer
from streamer_replay import evaluation
from streamer_replay.evaluation import EvaluationPlan, Result, tables
from streamer_replay.evaluation.plan import reading_config
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableError, TableOptions

#: The tables of a TOML file, that file's path, or a loaded configuration.
AnyConfig = Mapping[str, Any] | str | os.PathLike[str] | Config
#: What errors and results call a frame.
_FRAME = "frame"
#: The height of the report within a notebook, in pixels.
_REPORT_HEIGHT = 900
_log = get_logger(__name__)


class Evaluation(dict[str, Any]):
    """What `streamer evaluate --json` prints. Its keys are attributes too, and it shows itself in Jupyter."""

    def __init__(self, result: Result) -> None:
        super().__init__({key: value for key, value in result.items() if key != "curves"})
        self._result = result

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this evaluation has no {name!r}. It has {', '.join(self)}.")
        return self[name]

    def __repr__(self) -> str:
        from streamer_replay.evaluation.terminal import as_text

        return as_text(self._result)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the page with charts. It needs the `report` extra."""
        from streamer_replay.evaluation.report import write_report

        write_report(self._result, Path(path))

    def _repr_html_(self) -> str:
        """The whole report, or without the `report` extra its tables."""
        try:
            from streamer_replay.evaluation.report import render_report
        except ModuleNotFoundError:
            return "".join(map(_as_html, tables.every(self._result)))
        # The frame keeps the report's styles and scripts apart from the notebook's.
        page = escape(render_report(self._result))
        style = f"width: 100%; height: {_REPORT_HEIGHT}px; border: 0"
        first = _as_html(tables.leading(self._result)[0])
        attributes = f'title="Streamer evaluation" sandbox="allow-scripts" style="{style}"'
        return f'{first}<iframe {attributes} srcdoc="{page}"></iframe>'


def train(
    data: Any, config: AnyConfig, *, warm_start: bool = False, workers: int = 1, **reading: Any
) -> Scorer:
    """Learn a frame, a file or an Avito folder, and return a scorer with the model.

    `reading` are the table's options, such as `label`, `time` and `clicks`. With `warm_start`, the model is
    also stored in the configuration's `state_dir`, where the service finds it.
    """
    loaded = _config_of(config)
    with _as_files(data, reading, loaded) as (path, options), open_source(path, loaded, options) as source:
        trainer, _ = offline.train(
            loaded, source, workers, store=warm_start, aliases=source.aliases, has_times=source.real_times
        )
    return Scorer(ServedModel.of(offline.snapshot_of(trainer, now_ms())).warmed_up())


def evaluate(
    data: Any,
    config: AnyConfig,
    *,
    compare: Mapping[str, AnyConfig] | None = None,
    slices: str | Sequence[str] | None = None,
    predictions: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Evaluation:
    """Backtest a configuration. `options` are the command's, such as `label`, `time` and `ablate`."""
    planned = {key: options.pop(key) for key in options.keys() & EvaluationPlan.__dataclass_fields__.keys()}
    plan = EvaluationPlan(
        compare={name: _config_of(other) for name, other in (compare or {}).items()},
        slices=None if slices is None else _names(slices),
        predictions=None if predictions is None else Path(predictions),
        **planned,
    )
    loaded = _config_of(config)
    with _as_files(data, options, reading_config(loaded, plan)) as (path, reading):
        return Evaluation(evaluation.evaluate(path, loaded, reading, plan))


def _config_of(config: AnyConfig) -> Config:
    if isinstance(config, Config):
        return config
    return parse_config(config) if isinstance(config, Mapping) else load_config(Path(config))


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


@contextmanager
def _as_files(data: Any, reading: dict[str, Any], config: Config) -> Iterator[tuple[Path, SourceOptions]]:
    clicks = reading.pop("clicks", None)
    known = TableOptions.__dataclass_fields__.keys()
    if unknown := sorted(reading.keys() - known):
        raise TypeError(f"there is no option {unknown[0]!r}. A table's are clicks, {', '.join(known)}.")
    reading |= {key: _names(reading[key]) for key in reading.keys() & {"id", "columns"}}
    # A frame's columns may be named by numbers.
    reading |= {
        key: str(reading[key]) for key in ("label", "time", "click_time") if reading.get(key) is not None
    }
    table = TableOptions(**reading)
    named = {table.label, table.time, table.click_time, *table.id}
    named |= {path.partition(".")[0] for path in (*config.impressions.paths, *config.clicks.paths)}

    def is_needed(column: str) -> bool:
        return column in named or config.features.reads(column)

    with tempfile.TemporaryDirectory(prefix="streamer-") as folder:
        path = _as_file(data, Path(folder, _FRAME), is_needed)
        clicks_path = (
            None if clicks is None else _as_file(clicks, Path(folder, f"clicks {_FRAME}"), is_needed)
        )
        try:
            yield path, SourceOptions(table=table, clicks=clicks_path)
        except TableError as error:
            raise TableError(str(error).replace(f"{folder}{os.sep}", "the ")) from None


def _as_file(data: Any, scratch: Path, is_needed: Callable[[str], bool]) -> Path:
    if isinstance(data, str | os.PathLike):
        return Path(data)
    if not is_frame(data):
        raise StreamerError(
            f"give a pandas or Polars frame, an Arrow table or a path, not a {type(data).__name__}"
        )
    table = _readable_columns(data, is_needed)
    pyarrow.parquet.write_table(
        table, scratch, compression="none", coerce_timestamps="us", allow_truncated_timestamps=True
    )
    return scratch


def _readable_columns(frame: Any, is_needed: Callable[[str], bool]) -> pa.Table:
    """Unneeded columns stay if they can, so that an error can suggest them."""
    unreadable: set[str] = set()
    while True:
        try:
            return to_arrow(frame, lambda column: column not in unreadable)
        except EventError as error:
            if error.field is None or is_needed(error.field):
                raise
            _log.info(f"An unused column is left out: {error}")
            unreadable.add(error.field)


def _as_html(table: TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    head = row("th", table.header)
    return f"<h4>{escape(table.title)}</h4><table>{head}{body}</table><p>{escape(table.note)}</p>"
