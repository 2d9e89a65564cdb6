"""Which new features get a row of the table.

Most ids are seen once and never clicked, and would fill the table with nothing worth knowing. So a click
admits all its features, and a negative admits each only with some probability `q`. This is the Poisson
inclusion of McMahan et al. (see `ftrl`), with `q` depending on the example.

Found crosses have most of the rare values. Theirs are admitted only so often that a first update moves the
weight noticeably. That keeps snapshots small, without the bias that pruning those rows would bring.

Invariant: the expected sum of a feature's gradients is what it would be if all were admitted. For that,
the update that admits a feature has the importance weight `1 / q`. Without it, admitted features would
have all their clicks but only some of their negatives, and so too high a weight.
"""

import numpy as np

from streamer.compiled.kernels import inline
from streamer.events.hashing import combine

#: The value of `Setup.admission` when the configuration gives no probability.
AUTOMATIC = 0.0

#: Until this many rows are in use, every feature is admitted: so small a model has no memory to save.
_FREE_ROWS = 1 << 16
#: `q` is this multiple of the predicted click rate `p`. A negative's gradient is `p`, so the weighted
#: gradient `p / q` of a first update is at most 1/4, whatever the click rate.
_CLICK_RATE_MULTIPLE = 4
#: However rare clicks are, a feature gets its row after 32 negatives on average.
_MIN_PROBABILITY = 1 / 32
#: In log-odds. It is well above what a snapshot prunes.
_LEAST_FOUND_STEP = 0.035
#: A sample has all of a model's first examples, since it has few to learn from and they take little time.
_UNSAMPLED_EXAMPLES = 1 << 16
#: No slot has this number, so a sample's draws are independent of every row's.
_SAMPLE_SEED = 1 << 32


@inline
def admission_probability(setting: float, p: float, clicked: bool, used_rows: float) -> float:
    """`q` for an example whose predicted click rate is `p`."""
    if clicked:
        return 1.0
    if setting != AUTOMATIC:
        return setting
    if used_rows < _FREE_ROWS:
        return 1.0
    return _negative_probability(p)


@inline
def found_admission(admission: float, step: float) -> float:
    """`q` for a value of a found cross, whose weight the example would move by `step`."""
    return min(admission, max(abs(step) / _LEAST_FOUND_STEP, _MIN_PROBABILITY))


@inline
def _negative_probability(p: float) -> float:
    return min(max(_CLICK_RATE_MULTIPLE * p, _MIN_PROBABILITY), 1.0)


@inline
def sample_weight(example_number: float, p: float, clicked: bool) -> float:
    """The example's importance in a sample that is drawn as rows are admitted, or 0 if it is left out.

    The network and the search for crosses learn from this sample, which saves most of their work where
    clicks are rare.
    """
    if clicked or example_number < _UNSAMPLED_EXAMPLES:
        return 1.0
    probability = _negative_probability(p)
    return 1 / probability if admits(_SAMPLE_SEED, example_number, probability) else 0.0


@inline
def admits(slot: int, example_number: float, probability: float) -> bool:
    """True with the given probability. The draw is a hash, so that a resumed run repeats it."""
    # 53 bits are as many as a float holds exactly.
    draw = combine(np.uint64(example_number), np.uint64(slot)) >> np.uint64(64 - 53)
    return bool(draw < probability * 2.0**53)
