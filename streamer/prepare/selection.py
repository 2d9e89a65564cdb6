"""Applies `where` and `unless` to examples, which a joiner may have made under other rules or none."""

import msgspec
import numpy as np

from streamer.compiled.kernels import I64
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.prepare.keys import KeyReader, is_left_out


class Selection:
    """A rule on a field that `examples.drop` or `keep` removes is the joiner's alone, as `caveat` says."""

    def __init__(self, config: Config) -> None:
        source = config.impressions
        self._unseen = [name for name in source.required | source.excluded if not config.stores(name)]
        where = {name: values for name, values in source.required.items() if config.stores(name)}
        unless = {name: values for name, values in source.excluded.items() if config.stores(name)}
        seen = msgspec.structs.replace(source, where=where, unless=unless)
        self._reader = KeyReader(seen, ids=False) if where or unless else None

    def chosen(self, examples: Examples) -> I64 | None:
        """The indexes of the examples that count, or None if all do."""
        if self._reader is None:
            return None
        if examples.contexts is None or examples.context_of is None:
            keys = self._reader.read(examples.events)
        else:
            keys = self._reader.read(examples.events, examples.contexts, examples.context_of)
        left_out = is_left_out(keys.problems)
        return np.flatnonzero(~left_out) if left_out.any() else None

    @property
    def caveat(self) -> str | None:
        if not self._unseen:
            return None
        return (
            f"The examples topic does not hold {', '.join(map(repr, self._unseen))}, so `where` and `unless` "
            "cannot test that in examples which were joined under other rules."
        )
