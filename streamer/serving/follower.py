"""Follows the snapshots topic in a thread, and hands over each whole model."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException

from streamer.errors import FormatError, NewerFormatError
from streamer.formats.chunks import Assembler, EncodedSnapshot
from streamer.formats.model_files import write_model_file
from streamer.kafka.clients import Properties
from streamer.kafka.errors import describe
from streamer.kafka.reader import NO_TOPIC, LogReader
from streamer.kafka.snapshots import last_published
from streamer.logs import get_logger
from streamer.serving.model import ServedModel
from streamer.system_threads import Latch, SystemThread

_WAIT_S = 0.2
_RETRY_S = 0.5
_MISSING_RETRY_S = 2.0
#: Short, so that a scorer soon has a cause to give, and soon tries another broker.
_EXTENT_TIMEOUT_S = 1.5
_CACHE_S = 10.0
_COMPLAIN_S = 30.0
_TUNING = {"fetch.wait.max.ms": 500}
_FETCH_CHUNKS = 16
_READING = "its snapshots are still being read"

log = get_logger(__name__)


class Follower:
    """It calls `notify` when it has a new model, and when it first `has_answered`.

    With a `name`, it passes over the snapshots of all other models.
    """

    def __init__(
        self,
        topic: str,
        properties: Properties,
        cache: Path | None,
        notify: Callable[[], None],
        name: str | None = None,
        may_be_missing: bool = False,
    ) -> None:
        self._topic = topic
        self._properties = properties
        self._cache = cache
        self._notify = notify
        self._name_wanted = name
        self._may_be_missing = may_be_missing
        self._stopping = Latch()
        self._thread: SystemThread | None = None
        self._model: ServedModel | None = None
        self.delivered: ServedModel | None = None
        #: It has read the topic to its end; or that, or it has failed to.
        self.has_caught_up = False
        self.has_answered = False
        #: The current model as the cache stores it: a full model and its deltas.
        self._chain: list[EncodedSnapshot] = []
        self._cached: ServedModel | None = None
        self._cache_due_s = self._complain_s = 0.0
        #: What went wrong last, for the message of a subscriber that times out.
        self.trouble = "Kafka has not answered"
        #: A model is on its way, and the processor is what it waits for: kernels may have to compile.
        self.loading = False
        self._reader: LogReader | None = None

    def connect(self) -> None:
        """Raise a wrong property to the caller. A token that cannot be had now is only trouble."""
        try:
            self._connected()
        except KafkaException as error:
            self._complain(describe(error))

    def start(self) -> None:
        self._thread = SystemThread(self._run)

    def stop(self) -> None:
        self._stopping.set()

    def join(self, timeout_s: float) -> None:
        if self._thread:
            self._thread.join(timeout_s)

    def _run(self) -> None:
        while not self._stopping.is_set:
            try:
                self._follow()
            except Exception as error:  # The ad server must keep its model, whatever happens here.
                cause = self._explain(error)
                is_expected = self._may_be_missing and cause == NO_TOPIC
                if not is_expected:
                    self._complain(cause)
                self._answer()
                self._stopping.wait(_MISSING_RETRY_S if is_expected else _RETRY_S)
        self._write_cache()
        if self._reader:
            self._reader.close()

    def _connected(self) -> LogReader:
        if self._reader is None:
            group = self._properties.get("group.id", f"{self._topic}.scorers")
            self._reader = LogReader(self._properties, self._topic, group, _TUNING)
        return self._reader

    def _follow(self) -> None:
        first_offset, end_offset = self._connected().reader.extent(_EXTENT_TIMEOUT_S)
        self.trouble = _READING
        try:
            last = last_published(self._connected().scan, first_offset, end_offset)
        except NewerFormatError:
            last = None
        start_offset = min(max(last.metadata.full_offset, first_offset), end_offset) if last else first_offset
        # If the newest full model is damaged, a scorer that has none takes the last whole one.
        if not self._read_from(
            start_offset, end_offset, give_up=start_offset > first_offset and not self._name_wanted
        ):
            self._read_from(first_offset, end_offset, give_up=False)

    def _read_from(self, offset: int, end_offset: int, give_up: bool) -> bool:
        """Follow until stopped. With `give_up`, return False if there is no model by `end_offset`."""
        assembler = Assembler()
        while not self._stopping.is_set:
            fetched = self._connected().read(offset, _FETCH_CHUNKS, _WAIT_S)
            if not fetched.records:
                self.loading = False
            for record in fetched.records:
                self._take(assembler, record.value)
            offset = fetched.next_offset
            caught_up = offset >= end_offset
            if caught_up and self._model is None and give_up:
                return False
            # Older versions on the way to the end are never served.
            if caught_up and self._model and self._model is not self.delivered:
                self.loading = True
                self.delivered = self._model.warmed_up()
                self._notify()
            if caught_up:
                self.loading = False
                self.has_caught_up = True
                if self.trouble == _READING:
                    self.trouble = "no model has been published to it yet"
                self._answer()
            if time.monotonic() >= self._cache_due_s:
                self._write_cache()
        return True

    def _answer(self) -> None:
        if not self.has_answered:
            self.has_answered = True
            self._notify()

    def _take(self, assembler: Assembler, message: bytes) -> None:
        encoded = None
        try:
            encoded = assembler.add(message)
            if encoded and self._name_wanted in (None, encoded.metadata.model):
                self.loading = True
                self._model = ServedModel.of(encoded, self._model)
                if self._cache:
                    self._chain = [*self._chain, encoded] if encoded.metadata.parent else [encoded]
        except FormatError as error:
            if encoded:
                assembler.disown()
            self._complain(str(error))

    def _write_cache(self) -> None:
        if self._cache is None or self._cached is self.delivered or self._model is not self.delivered:
            return
        self._cache_due_s = time.monotonic() + _CACHE_S
        try:
            write_model_file(self._cache, self._topic, self._chain)
            self._cached = self.delivered
        except OSError as error:
            self._complain(f"cannot write {self._cache}: {error.strerror}")

    def _explain(self, error: Exception) -> str:
        if not isinstance(error, KafkaException):
            return repr(error)
        with suppress(KafkaException):
            if self._reader and (cause := self._reader.diagnose()):
                return cause
        return describe(error)

    def _complain(self, trouble: str) -> None:
        self.loading = False
        if time.monotonic() >= self._complain_s:
            self._complain_s = time.monotonic() + _COMPLAIN_S
            log.warning("cannot follow the snapshots for now", topic=self._topic, cause=trouble)
        self.trouble = trouble
