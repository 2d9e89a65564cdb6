"""The tables and the history of one log, over any number of passes."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

from streamer.config import Config
from streamer.config.expressions import Expression
from streamer.config.lookups import is_within
from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.lookups.changes import Changes
from streamer.lookups.enriching import ASKED, LACKING
from streamer.lookups.replica import Lookups
from streamer_replay.lookups import ReplayedLookups
from streamer_replay.tables.lookup_files import read_changes
from streamer_replay.tables.options import TableOptions

#: Some keys always lack a row. With more, the file or its times are probably not the right ones.
_MOST_LACKING_SHARE = 0.5
_log = get_logger(__name__)


class LogLookups:
    def __init__(self, config: Config, changes: dict[str, Changes]) -> None:
        self._config = config
        self._changes = changes
        self._has_warned = False
        self._pass = ReplayedLookups(config, changes)

    @classmethod
    def open(
        cls, config: Config, files: Mapping[str, Path], options: TableOptions, columns: Collection[str] = ()
    ) -> Self | None:
        """None if the configuration has neither. A table needs no file if `columns` has its fields."""
        if unknown := sorted(files.keys() - config.tables.keys()):
            raise StreamerError(
                f"--table names {unknown[0]!r}, but the configuration has no [tables.{unknown[0]}]."
            )
        arguments = [path for name in config.features.fields for path in Expression.parse(name).arguments]
        for name in config.tables.keys() - files.keys():
            for path in (*arguments, *config.lookup_paths):
                if is_within(path, name) and path not in columns:
                    raise StreamerError(
                        f"{path!r} comes from the table {name!r}. Give its rows with --table {name}=FILE."
                    )
        changes = {name: read_changes(path, name, config, options) for name, path in files.items()}
        return cls(config, changes) if config.lookup_paths else None

    def begin(self) -> ReplayedLookups:
        """A new pass."""
        self._pass = ReplayedLookups(self._config, self._changes)
        return self._pass

    def finish(self) -> Lookups:
        return self._pass.finish()

    def warn_of_lacking_rows(self) -> None:
        """After a pass. Later ones would find the same."""
        if self._has_warned:
            return
        self._has_warned = True
        for name, counts in zip(self._config.tables, self._pass.counts.tolist(), strict=True):
            if name in self._changes and counts[LACKING] > _MOST_LACKING_SHARE * counts[ASKED]:
                _log.warning(
                    f"The table {name!r} had no row for {counts[LACKING] / counts[ASKED]:.0%} of the keys, "
                    f"at the impressions' times. Check tables.{name}.key, id and time."
                )
