"""Vowpal Wabbit on Streamer's own hashed features."""

import math
from pathlib import Path

import numpy as np
from numba import njit
from vowpalwabbit import Workspace

from benchmarks.accuracy.logs import Log
from streamer.compiled.kernels import F64, I64, U8
from streamer.config import FeatureSpec
from streamer.features.batch import Features

#: The first is its default. `-q ::` crosses all pairs of features.
SETTINGS = (
    *(f"-l {rate}" for rate in (0.5, 0.05, 0.2, 2)),
    *(f"--ftrl --ftrl_alpha {alpha} --ftrl_beta 1" for alpha in (0.05, 0.15, 0.4, 1)),
    "--coin",
    *(f"-q :: -l {rate}" for rate in (0.05, 0.5)),
    *(f"-q :: --ftrl --ftrl_alpha {alpha} --ftrl_beta 1" for alpha in (0.02, 0.1)),
)
#: In place of a label, for a line that is only predicted.
_UNLABELLED = 2


class ServedWabbit:
    """Learns each label `delay_ms` late. It writes the log once, for any number of settings."""

    def __init__(self, folder: Path, log: Log, delay_ms: int) -> None:
        self._spec = log.spec
        self._text = folder / "examples.vw"
        self._predictions = folder / "predictions"
        count = len(log.labels)
        examples = np.arange(count)
        labels = log.labels
        #: The lines whose predictions count. Without times, each is predicted and then learned.
        self._scored = examples
        if log.has_times:
            # An example has one line when it is shown, and another when its label is known.
            order = np.argsort(np.append(log.time_ms, log.time_ms + delay_ms), kind="stable")
            examples = order % count
            labels = np.where(order < count, _UNLABELLED, labels[examples]).astype(np.uint8)
            self._scored = np.flatnonzero(order < count)
        features = log.features
        text = np.empty(16 * len(labels) + 24 * np.diff(features.bounds)[examples].sum(), np.uint8)
        moments = _moments(features, len(log.spec.groups))
        text[: _write(features, examples, labels, 2**log.spec.bits, moments, text)].tofile(self._text)

    @property
    def settings(self) -> list[str]:
        """Namespace `m` holds the numbers' standardised magnitudes. Settings run with it and without."""
        return [*(f"{setting} --ignore m" for setting in SETTINGS), *(SETTINGS if self._spec.numeric else ())]

    def predict(self, setting: str) -> F64:
        arguments = ["--quiet", "--loss_function", "logistic", "-b", str(self._spec.bits), *setting.split()]
        Workspace(arg_list=[*arguments, "-d", str(self._text), "-p", str(self._predictions)]).finish()
        log_odds = np.loadtxt(self._predictions)[self._scored]
        return 1 / (1 + np.exp(-log_odds))


def entropy(labels: U8) -> float:
    rate = labels.mean()
    return float(-rate * math.log(rate) - (1 - rate) * math.log(1 - rate))


class VowpalWabbit:
    """For timing. It takes the examples once, into its own cache, and gets each label at once."""

    def __init__(self, folder: Path, spec: FeatureSpec) -> None:
        self._spec = spec
        self._text = folder / "examples.vw"
        self._cache = folder / "examples.cache"
        self._labels: list[U8] = []
        self._moments: F64 | None = None
        self._text.write_bytes(b"")
        self._cache.unlink(missing_ok=True)

    def add(self, features: Features, labels: U8) -> None:
        if self._moments is None:
            self._moments = _moments(features, len(self._spec.groups))
        text = np.empty(16 * len(labels) + 24 * len(features.hashes), np.uint8)
        with self._text.open("ab") as file:
            file.write(
                text[
                    : _write(
                        features, np.arange(len(labels)), labels, 2**self._spec.bits, self._moments, text
                    )
                ]
            )
        self._labels.append(labels)

    def ne(self, setting: str) -> float:
        """Progressive NE. The first call writes the cache."""
        arguments = ["--quiet", "--loss_function", "logistic", "-b", str(self._spec.bits), *setting.split()]
        arguments += ["-d", str(self._text), "--cache_file", str(self._cache)]
        workspace = Workspace(arg_list=arguments)
        labels = np.concatenate(self._labels)
        loss = workspace.get_sum_loss()
        count = workspace.get_weighted_examples()
        workspace.finish()
        if count != len(labels):
            raise RuntimeError(f"Vowpal Wabbit learned {count} of {len(labels)} examples")
        self._text.write_bytes(b"")
        return float(loss / count / entropy(labels))


def _moments(features: Features, groups: int) -> F64:
    """The mean and the standard deviation of each group's magnitudes."""
    known = ~np.isnan(features.magnitudes)
    values = features.magnitudes[known].astype(np.float64)
    count, first, second = (np.bincount(features.groups[known], values**k, groups) for k in range(3))
    mean = first / np.maximum(count, 1)
    return np.array([mean, np.sqrt(np.maximum(second / np.maximum(count, 1) - mean**2, 0.01))])


@njit
def _put(text: U8, at: int, characters: bytes) -> int:
    for character in characters:
        text[at] = character
        at += 1
    return at


@njit
def _put_number(text: U8, at: int, number: int) -> int:
    stop = at + 1
    rest = number // 10
    while rest:
        stop = stop + 1
        rest = rest // 10
    for i in range(stop - 1, at - 1, -1):
        text[i] = 48 + number % 10
        number = number // 10
    return stop


@njit
def _write(features: Features, examples: I64, labels: U8, slots: int, moments: F64, text: U8) -> int:
    """Write these examples in Vowpal Wabbit's text format. It takes an integer name as that very slot."""
    at = 0
    for line, i in enumerate(examples):
        if labels[line] != _UNLABELLED:
            at = _put(text, at if labels[line] else _put(text, at, b"-"), b"1 ")
        at = _put(text, at, b"|")
        for j in range(features.bounds[i], features.bounds[i + 1]):
            at = _put_number(text, _put(text, at, b" "), np.int64(features.hashes[j]) & (slots - 1))
        at = _put(text, at, b" |m")
        for j in range(features.bounds[i], features.bounds[i + 1]):
            if not np.isnan(features.magnitudes[j]):
                group = np.int64(features.groups[j])
                value = min(max((features.magnitudes[j] - moments[0, group]) / moments[1, group], -3), 3)
                at = _put(text, _put_number(text, _put(text, at, b" "), group), b":")
                at = _put_number(text, _put(text, at, b"-") if value < 0 else at, round(abs(value) * 100))
                at = _put(text, at, b"e-2")
        at = _put(text, at, b"\n")
    return at
