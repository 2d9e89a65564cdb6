"""The two rules that turn impressions into examples: which clicks count, and which negatives are kept.

The joiner, `doctor` and offline evaluation all apply these definitions, so their labels agree.
"""

from typing import Any, NamedTuple, Self, overload

import numpy as np

from streamer.compiled.kernels import I64, U64, Mask, inline
from streamer.config.schema import Join

#: Negative sampling compares this many of the id hash's top bits with the share to keep. Changing it would
#: change which examples a second reading of the same impressions gives.
_SAMPLING_BITS = 24


class LabelWindow(NamedTuple):
    """The delays, from an impression to its click, at which the click counts. Both ends are included.

    A kernel can take it as an argument.
    """

    #: Zero or negative: the clicks' clock may run behind the impressions'.
    min_delay_ms: int
    max_delay_ms: int

    @classmethod
    def of(cls, join: Join) -> Self:
        return cls(-int(join.early), int(join.window))


@overload
def in_window(delay_ms: int, window: LabelWindow) -> bool: ...
@overload
def in_window(delay_ms: I64, window: LabelWindow) -> Mask: ...
@inline
def in_window(delay_ms: Any, window: LabelWindow) -> Any:
    """Whether a click makes its impression positive. Takes one delay, in a kernel too, or a NumPy array."""
    return (window.min_delay_ms <= delay_ms) & (delay_ms <= window.max_delay_ms)


def in_window_sql(delay_ms: str, window: LabelWindow) -> str:
    """`in_window` as an SQL condition on the expression `delay_ms`."""
    return f"(({delay_ms}) BETWEEN {window.min_delay_ms} AND {window.max_delay_ms})"


def keeps_negative(id_hashes: U64, share: float) -> Mask:
    """Which unclicked impressions become examples when only `share` of them are kept.

    The id decides, so an impression that is read again after a crash gets the same answer.
    """
    kept: Mask = (id_hashes >> np.uint64(64 - _SAMPLING_BITS)) < share * 2**_SAMPLING_BITS
    return kept
