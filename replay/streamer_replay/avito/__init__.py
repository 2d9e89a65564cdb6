"""The Avito Context Ad Clicks data (Kaggle, 2015) as a labelled log, and a synthetic stand-in for it.

`staging` checks the text files, `build` joins them, `cache` keeps the result, and `reader` yields its rows.
`generator` writes a synthetic folder from a made-up `market` and its `traffic`.
"""

from streamer_replay.avito.generator import generate
from streamer_replay.avito.reader import AvitoLog, AvitoRows, open_avito
from streamer_replay.avito.ready import load_or_write_config, ready_config

__all__ = ["AvitoLog", "AvitoRows", "generate", "load_or_write_config", "open_avito", "ready_config"]
