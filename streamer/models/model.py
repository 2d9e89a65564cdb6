"""A model in training. It owns the arrays, hands them to the kernels, and exports what scorers need."""

import math
from statistics import NormalDist

import numpy as np

from streamer.compiled.kernels import F32, F64, I64, U8, Array
from streamer.config import Config
from streamer.config.features import MAX_BITS, Group
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.formats.head import HEAD_FORMAT, FoundCross, Head, Priors, Slope, Weight
from streamer.formats.quality import TableFill
from streamer.models import NAMES, state
from streamer.models.blend import COEFFICIENTS
from streamer.models.coordinates import Workspace, new_workspace
from streamer.models.crosses import FIRST, OWN, SECOND, found_group, with_crosses
from streamer.models.discovery import CrossSearch, clear_terms
from streamer.models.forgetting import FadingClock, fade, half_lives
from streamer.models.learning import run
from streamer.models.network import forget_group, unstandardised, weight_variances
from streamer.models.priors import new_dense, new_setup
from streamer.models.serving_rows import SERVING_WIDTH, Rounding, write_serving_rows
from streamer.models.slopes import CENTRE, SCALE
from streamer.models.staleness import FRESH, new_past, number_epochs
from streamer.models.tuning import forget_term
from streamer.models.weights import weights_of

#: Changes whenever the stored rows would mean something else. A new layout of the small arrays does not.
_ROW_FORMAT = 1

_NO_LABELS = np.zeros(0, np.uint8)
#: With more than this share of the rows in use, most new features collide, and `fill` advises more bits.
_FULL_SHARE = 0.5
#: The advised table has this many rows for each feature so far, which leaves room for new ones.
_ADVISED_ROWS_PER_FEATURE = 4
#: One fading keeps at least this share of the counts behind the base rate. So a model that forgets all
#: its weights in a long pause still knows about how often people click.
_MIN_BASE_RATE_KEPT = 0.5


def label_delay_ms(config: Config) -> int:
    """About how long after an impression scorers know whether it was clicked."""
    join = config.join
    # A first look misses the slower clicks, which makes it worth about a whole label at twice its age.
    return 2 * int(join.first_look) if join.has_first_look else int(join.window + join.grace)


class Model:
    """`table`, `changed` and `dense` are all of the state. To restore a model, copy into those arrays."""

    def __init__(self, config: Config, delay_ms: int | None = None) -> None:
        """`delay_ms` is how far the scorers' labels lag, by default `label_delay_ms`. 0 means not at all."""
        self.spec = config.features
        self.delay_ms = label_delay_ms(config) if delay_ms is None else delay_ms
        self.setup = new_setup(config)
        self.learned = new_dense(self.setup)
        self.clock = FadingClock(half_lives(config))
        #: A row for each slot. A row of zeros is unused.
        self.table: F64 = np.zeros((1 << self.spec.bits, state.WIDTH))
        #: A byte for each slot, in which a write sets every bit. Checkpoints and snapshots each clear a
        #: bit of their own, and so find the rows that changed since they last looked.
        self.changed: U8 = np.zeros(len(self.table), np.uint8)
        self.past = new_past(len(self.table), self.learned.rows)
        # Both learners share the rows, so a found cross would take either away from its paper.
        follows_a_paper = self.setup.fixed_ftrl or self.setup.fixed_adpredictor
        self.discovery = CrossSearch(self.setup.groups, 0 if follows_a_paper else self.spec.discover)
        #: The small arrays themselves, by the names under which they are stored.
        self.dense: dict[str, Array] = {
            **self.learned._asdict(),
            "clock_times_ms": self.clock.times_ms,
            "clock_counts": self.clock.counts,
            **{f"past_{name}": array for name, array in self.past._asdict().items()},
            **self.discovery.arrays,
        }
        self._workspace: Workspace | None = None
        self._workspace_places = b""
        self._workspace_features = 0
        #: What gives stored rows their meaning. It is stored too, and must match on loading. Half-lives and
        #: admission are not part of it, since those may change under a running model.
        self.settings = {
            "format": _ROW_FORMAT,
            "ftrl": {name: getattr(config.ftrl, name) for name in ("alpha", "beta", "l1", "l2")},
            "adpredictor": {name: getattr(config.adpredictor, name) for name in ("beta", "prior_variance")},
        }

    def learn(self, features: Features, examples: Examples) -> F64:
        """Returns each example's prediction as stale as a scorer's: see `staleness`. Columns are `NAMES`."""
        if len(features.bounds) != len(examples) + 1:
            raise ValueError(f"{len(features.bounds) - 1} events have {len(examples)} labels")
        out = np.empty((len(examples), len(NAMES)))
        epochs = self.next_epochs(examples.time_ms)
        negatives = float(examples.negatives)
        start = 0
        for fading_at, ftrl_kept, probit_kept in self.clock.advance(examples.time_ms, examples.labels):
            while start < fading_at:
                stop = start + self.review_if_due(fading_at - start, negatives)
                part = features.slice(start, stop)
                labels = examples.labels[start:stop]
                crossed = self.with_crosses(part)
                workspace = self._learning_workspace(crossed.longest)
                self._run(crossed, labels, negatives, epochs[start:stop], workspace, out[start:stop])
                self.discovery.observe(part, labels, out[start:stop], negatives, epochs[start:stop])
                start = stop
            self.forget(ftrl_kept, probit_kept)
        return out

    def predict(self, features: Features) -> F64:
        """From all that the model has learned. It does not change."""
        out = np.empty((len(features.bounds) - 1, len(NAMES)))
        crossed = self.with_crosses(features)
        workspace = self.new_workspace(crossed.longest)
        self._run(crossed, _NO_LABELS, 1.0, np.full(len(out), FRESH), workspace, out)
        return out

    def _run(
        self, features: Features, labels: U8, negatives: float, epochs: I64, workspace: Workspace, out: F64
    ) -> None:
        state = (self.table, self.changed, self.learned, self.past, self.setup)
        run(*state, features, labels, negatives, epochs, workspace, out)

    def _learning_workspace(self, most_features: int) -> Workspace:
        """It is kept while it fits, since making one takes longer than learning a few examples."""
        places = self.discovery.places.tobytes()
        if (
            self._workspace is None
            or places != self._workspace_places
            or most_features > self._workspace_features
        ):
            self._workspace = self.new_workspace(most_features)
            self._workspace_places = places
            self._workspace_features = most_features
        return self._workspace

    def next_epochs(self, time_ms: I64) -> I64:
        """The epochs of the examples that are learned next."""
        epochs = np.full(len(time_ms), FRESH)
        if self.delay_ms:
            examples = int(self.learned.totals[state.EXAMPLES])
            number_epochs(self.past.clock, self.delay_ms, examples, time_ms, epochs)
        return epochs

    def with_crosses(self, features: Features) -> Features:
        """With the features of the found crosses. Their `groups` are their terms."""
        return with_crosses(features, self.crosses(), self.setup.groups)

    def crosses(self) -> I64:
        """The found crosses, with the columns FIRST, SECOND and OWN."""
        places = self.discovery.taken
        crosses: I64 = self.discovery.places[places]
        crosses[:, OWN] = self.setup.first_place + places
        return crosses

    def new_workspace(self, most_features: int) -> Workspace:
        """For events with up to so many features, the found crosses included."""
        places = self.discovery.taken.max(initial=-1) + 1
        return new_workspace(self.learned, self.setup, most_features, places)

    def review_if_due(self, wanted: int, negatives: float) -> int:
        """Returns how many of the `wanted` next examples may be learned before the crosses' next review."""
        left = self.discovery.examples_until_review()
        if left is None:
            return wanted
        if left > 0:
            return min(left, wanted)
        learned = self.learned
        odds = math.exp(learned.offsets[state.BASE])
        has_room = learned.totals[state.USED_ROWS] <= _FULL_SHARE * len(self.table)
        variances = weight_variances(learned.network_inputs, self.setup.groups)
        is_dropped = np.zeros(len(learned.priors), np.bool_)
        for place in self.discovery.review(learned, variances, odds / (odds + negatives), has_room):
            term = self.setup.first_place + place
            is_dropped[term] = True
            learned.savings[place] = 0.0
            learned.found_rows[place] = 0.0
            forget_term(learned.tuning, learned.priors, self.setup, term)
            forget_group(learned.network_inputs, self.setup.groups + place)
        if is_dropped.any():
            learned.totals[state.USED_ROWS] -= clear_terms(self.table, self.changed, is_dropped)
        return self.review_if_due(wanted, negatives)

    def warm_up(self) -> None:
        """Compile or load the kernels that only a found cross needs. The model does not change."""
        with_crosses(Features.empty(0, 0), np.zeros((1, 3), np.int64), self.setup.groups)
        clear_terms(self.table[:0], self.changed, np.zeros(0, np.bool_))

    def forget(self, ftrl_kept: float, probit_kept: float) -> None:
        """Keep only these shares of FTRL's and of adPredictor's evidence."""
        if ftrl_kept == probit_kept == 1:
            return
        learned = self.learned
        fixed_ftrl = self.setup.fixed_ftrl
        used_rows = fade(self.table, self.changed, ftrl_kept, probit_kept, fixed_ftrl)
        learned.found_rows[:] *= min(used_rows / max(learned.totals[state.USED_ROWS], 1), 1)
        learned.totals[state.USED_ROWS] = used_rows
        unread_marks = np.empty(len(learned.rows), np.uint8)
        fade(learned.rows, unread_marks, ftrl_kept, probit_kept, fixed_ftrl)
        base_rate_kept = max(min(ftrl_kept, probit_kept), _MIN_BASE_RATE_KEPT)
        learned.totals[[state.CLICKS, state.NON_CLICKS]] *= base_rate_kept
        if not self.setup.fixed_adpredictor:
            self._move_probit_offset(1 - probit_kept)

    def _move_probit_offset(self, share: float) -> None:
        """Move adPredictor's offset this share of the way to where it alone predicts the base rate.

        The offset is the prior mean of the bias, so it is what remains when all evidence has faded.
        """
        learned = self.learned
        t, deviation = self._probit_at_base_rate()
        move = share * (t * deviation - learned.offsets[state.PROBIT_OFFSET])
        learned.offsets[state.PROBIT_OFFSET] += move
        # The bias's evidence is relative to the offset. Shift it back, so that it points where it did.
        bias = learned.rows[0]
        bias[state.NU] -= move * bias[state.TAU]

    def _probit_at_base_rate(self) -> tuple[float, float]:
        """adPredictor's `t` for the base rate, and its sqrt(variance) if every weight is at its prior."""
        groups_and_bias = np.arange(self.setup.groups + 1)
        terms = np.append(groups_and_bias, self.setup.first_place + self.discovery.taken)
        prior_variances = 1 / self.learned.priors[terms, state.PRECISION]
        base_rate = 1 / (1 + math.exp(-self.learned.offsets[state.BASE]))
        t = NormalDist().inv_cdf(min(base_rate, 1 - 1e-15))
        return t, math.sqrt(self.setup.noise + prior_variances.sum())

    def dense_weights(self, learned: state.Dense | None = None) -> F64:
        """The weights of the bias and then of each slope, with the columns of `weights_of`."""
        learned = learned or self.learned
        return weights_of(learned.rows, learned.priors[self.setup.groups :], self.setup)

    def head(self, learned: state.Dense | None = None) -> Head:
        """With the serving rows, this is all that a `Predictor` needs. `learned` replaces the model's."""
        learned = learned or self.learned
        base, ftrl_offset, probit_offset = learned.offsets.tolist()
        bias_weights, *slope_weights = self.dense_weights(learned).tolist()
        # A scorer knows no offsets, so they become part of its bias.
        bias = Weight(*bias_weights)
        bias.w += ftrl_offset
        bias.mu += probit_offset
        slopes = []
        for field, (w, rate, mu, s2) in enumerate(slope_weights):
            centre, scale = learned.numbers[field, [CENTRE, SCALE]].tolist()
            slopes.append(Slope(w, rate, mu, s2, self.setup.first_numeric + field, centre, scale))
        places = self.discovery.taken
        found = []
        for place in places:
            first, second = self.discovery.places[place, [FIRST, SECOND]].tolist()
            priors = Priors(*learned.priors[self.setup.first_place + place].tolist())
            found.append(FoundCross(first, second, priors))
        groups = [*range(self.setup.groups), *(self.setup.groups + places)]
        network = unstandardised(learned.network_inputs, learned.network_units, groups)
        return Head(
            format=HEAD_FORMAT,
            bits=self.spec.bits,
            priors=[Priors(*priors) for priors in learned.priors[: self.setup.groups].tolist()],
            bias=bias,
            slopes=slopes,
            noise=self.setup.noise,
            base=base,
            blend=tuple(learned.blend[COEFFICIENTS].tolist()),
            found=found,
            network=network.astype("<f4").tobytes() if self.setup.network else b"",
        )

    def serving_rows(self, slots: I64, exact: bool) -> F32:
        """These slots' rows for scorers. Unless `exact`, they are pruned, and rounded to 16-bit floats."""
        if len(slots) and not 0 <= slots.min() <= slots.max() < len(self.table):
            raise IndexError("a slot is outside the table")
        return self.serving_rows_of(self.table, slots, self.learned.priors, exact)

    def serving_rows_of(self, table: F64, slots: I64, priors: F64, exact: bool) -> F32:
        """Like `serving_rows`, from another table of this model's evidence."""
        out = np.empty((len(slots), SERVING_WIDTH), np.float32)
        write_serving_rows(table, slots, self.setup, priors, self.rounding(exact), out)
        return out

    def rounding(self, exact: bool) -> Rounding:
        # The derivatives of adPredictor's log-odds, log(Φ(t) / Φ(-t)), for an event at the base rate.
        t, deviation = self._probit_at_base_rate()
        normal = NormalDist()
        per_mean = normal.pdf(t) / (normal.cdf(t) * normal.cdf(-t) * deviation)
        return Rounding(exact, per_mean, per_mean * t / (2 * deviation))

    def found_crosses(self) -> list[Group]:
        """In the order of their places."""
        pairs = self.discovery.places[self.discovery.taken][:, [FIRST, SECOND]]
        return [found_group(self.spec, first, second) for first, second in pairs.tolist()]

    def fill(self) -> TableFill:
        """How much of the table is in use, with advice if that is too much."""
        used = int(self.learned.totals[state.USED_ROWS])
        slots = len(self.table)
        advice = self._advice(used / slots) if used > _FULL_SHARE * slots else None
        return TableFill(used=used, slots=slots, share=used / slots, advice=advice)

    def _advice(self, used_share: float) -> str:
        slots = len(self.table)
        # Features that collided took no new row. Hashing f features leaves exp(-f / slots) of the rows free.
        features = -slots * math.log(max(1 - used_share, 1 / slots))
        bits = min(math.ceil(math.log2(_ADVISED_ROWS_PER_FEATURE * features)), MAX_BITS)
        remedy = f"Train a model with [features] bits = {bits}, or drop" if bits > self.spec.bits else "Drop"
        return (
            f"{used_share:.0%} of the table is in use, so most new features share a weight. "
            f"{remedy} the fields and crosses that use many rows and carry little weight."
        )
