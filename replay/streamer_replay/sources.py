"""Any source of labelled impressions, as the examples that the service would learn from it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.admin.examples import read_blocks
from streamer.batching import in_runs
from streamer.compiled.kernels import F64, I64
from streamer.config import Config, Duration, load_config
from streamer.errors import StreamerError
from streamer.events.examples import NO_DELAY, Examples
from streamer.events.labels import keeps_negative
from streamer.faults.lateness import find_late_part
from streamer.formats.examples import Block
from streamer.logs import get_logger
from streamer.monitoring.text import inert
from streamer.prepare.keys import KeyReader
from streamer.prepare.selection import Selection
from streamer.training.blocks import find_new
from streamer.training.journal import Journal
from streamer_replay.avito import AvitoLog, AvitoRows, load_or_write_config, open_avito, ready_config
from streamer_replay.avito.files import is_avito_folder, source_files
from streamer_replay.encode import to_examples
from streamer_replay.log import LogRows
from streamer_replay.pairs import Pair, open_pair
from streamer_replay.tables import Table, TableOptions, as_joined, open_table
from streamer_replay.tables.folders import find_files

#: Blocks of the examples topic can be tiny, so they are gathered into batches of about this size.
_BATCH_EXAMPLES = 16_384
_log = get_logger(__name__)


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    table: TableOptions = field(default_factory=TableOptions)
    #: A log of clicks that goes with a log of impressions.
    clicks: Path | None = None
    #: These four are for an Avito folder: see `open_avito`.
    cache: Path | None = None
    start: str | None = None
    stop: str | None = None
    user_share: float = 1.0


class SourceBatch(NamedTuple):
    """Consecutive examples. Only synthetic data knows the chance with which each click was drawn."""

    examples: Examples
    true_probability: F64 | None = None
    #: As in `LogRows`. The examples topic has them only in its events.
    ids: pa.Array | None = None

    def take(self, indexes: I64) -> "SourceBatch":
        truth = self.true_probability
        ids = None if self.ids is None else self.ids.take(indexes)
        return SourceBatch(self.examples.take(indexes), None if truth is None else truth[indexes], ids)


@dataclass(frozen=True, kw_only=True)
class ExampleSource:
    """Yields `Examples` in order and in bounded memory, any number of times."""

    name: str
    parts: Callable[[], Iterator[SourceBatch]]
    #: How many examples there are, where that is known without reading them.
    count: int | None = None
    #: The fields of a table; unknown for other sources.
    columns: tuple[str, ...] | None = None
    real_times: bool = True
    avito: AvitoLog | None = None
    #: How many impressions at a log's end are left out, since their clicks were still to come.
    unfinished: int = 0
    #: A sentence about a part of the traffic whose clicks come after the window.
    late_part: str | None = None
    #: For each field that the features read and a table calls otherwise, that column.
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def synthetic(self) -> bool:
        return self.avito is not None and self.avito.synthetic

    def __iter__(self) -> Iterator[Examples]:
        return (part.examples for part in self.parts())


def config_for(path: Path | None, config_file: Path) -> Config:
    """The configuration for a source. An Avito folder gets the ready one if the file does not exist.

    It is also written there if the user named the file, as `streamer replay avito` does.
    """
    if path is None or not is_avito_folder(path) or config_file.exists():
        return load_config(config_file)
    # An incomplete folder should leave no configuration behind.
    source_files(path)
    return ready_config() if config_file == Path("streamer.toml") else load_or_write_config(config_file)


@contextmanager
def open_source(
    path: Path | None, config: Config, options: SourceOptions | None = None
) -> Iterator[ExampleSource]:
    """Open a table, a log with `options.clicks`, an Avito folder or, with no path, the examples topic."""
    options = options or SourceOptions()
    _check_options(path, options)
    with ExitStack() as stack:
        if path is None:
            yield ExampleSource(name=config.topic("examples"), parts=lambda: _topic_parts(config))
        elif is_avito_folder(path):
            log = open_avito(
                path,
                options.cache,
                start=options.start,
                stop=options.stop,
                user_share=options.user_share,
                seed=options.table.seed,
                window_ms=config.join.window,
            )
            log.check(config.features)
            yield ExampleSource(
                name=path.resolve().name,
                parts=lambda: log_parts(log, config),
                count=len(log) if config.examples.negatives == 1 else None,
                avito=log,
            )
        else:
            table = (
                stack.enter_context(open_pair(path, options.clicks, options.table, config))
                if options.clicks
                else stack.enter_context(open_table(path, options.table, config))
            )
            yield _table_source(path.name, table, config)


def _table_source(name: str, table: Table | Pair, config: Config) -> ExampleSource:
    table.check_label_order()
    unfinished = table.find_unfinished()
    left_out = unfinished.impressions if unfinished else 0

    def parts() -> Iterator[SourceBatch]:
        rows = unfinished.left_out_of(table) if unfinished else table
        return log_parts(rows, config, real_click_times=table.real_click_times)

    return ExampleSource(
        name=name,
        parts=parts,
        count=table.count - left_out if config.examples.negatives == 1 else None,
        columns=table.columns,
        real_times=table.real_times,
        unfinished=left_out,
        late_part=_late_part(table, config.join.window),
        aliases=table.aliases,
    )


def _late_part(table: Table | Pair, window: Duration) -> str | None:
    delays = table.delays()
    if not (part := delays and find_late_part(delays, window)):
        return None
    message = inert(part.message(window))
    sentence = f"{message[0].upper()}{message[1:]}. {part.fix}"
    _log.warning(sentence)
    return sentence


def log_parts(
    log: Iterable[LogRows], config: Config, sample: bool = True, real_click_times: bool = False
) -> Iterator[SourceBatch]:
    """Label rows by the join's window, and keep the negatives that the joiner would keep."""
    share = config.examples.negatives
    keys = KeyReader(config.impressions)
    for rows in log:
        examples = to_examples(as_joined(rows, config), config)
        if real_click_times:
            delay_ms = np.where(examples.labels, rows.click_time_ms - rows.time_ms, NO_DELAY)
            examples = replace(examples, delay_ms=delay_ms)
        part = SourceBatch(examples, rows.true_probability if isinstance(rows, AvitoRows) else None, rows.ids)
        if sample and share < 1:
            kept = (examples.labels != 0) | keeps_negative(keys.read(examples.events).ids, share)
            part = part._replace(examples=replace(examples, negatives=share)).take(np.flatnonzero(kept))
        if len(part.examples):
            yield part


def _topic_parts(config: Config) -> Iterator[SourceBatch]:
    blocks = _selected(_without_repeats(read_blocks(config)), config)
    for run in in_runs(blocks, len, _BATCH_EXAMPLES, kind=lambda examples: examples.negatives):
        yield SourceBatch(Examples.concatenate(run))


def _selected(stream: Iterable[Examples], config: Config) -> Iterator[Examples]:
    selection = Selection(config)
    if selection.caveat:
        _log.info(selection.caveat)
    left_out = 0
    for examples in stream:
        if (chosen := selection.chosen(examples)) is None:
            yield examples
            continue
        left_out += len(examples) - len(chosen)
        if len(chosen):
            yield examples.take(chosen)
    if left_out:
        _log.info(f"`where` and `unless` leave out {left_out:,} examples.")


def _without_repeats(blocks: Iterable[Block]) -> Iterator[Examples]:
    """As the learner does, pass over impressions that a joiner group labelled again after a reset."""
    journal = Journal()
    for block in blocks:
        new = find_new(journal, block)
        if new.any():
            yield block.examples if new.all() else block.examples.take(np.flatnonzero(new))


def _check_options(path: Path | None, options: SourceOptions) -> None:
    """Refuse options that do not apply to this kind of source, rather than ignore them."""
    if path and not is_avito_folder(path):
        find_files(path)
    is_avito = path is not None and is_avito_folder(path)
    is_table = path is not None and not is_avito
    kind = "a table" if is_table else "an Avito folder" if is_avito else "the examples topic"
    # --seed applies to both tables and Avito folders.
    if not is_table and (options.clicks or replace(options.table, seed=0) != TableOptions()):
        raise StreamerError(f"--label, --clicks and the other table options need a file, not {kind}.")
    if not is_avito and (options.cache or options.start or options.stop or options.user_share != 1):
        raise StreamerError(f"--from, --to, --user-share and --cache need an Avito folder, not {kind}.")
