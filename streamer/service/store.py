"""Keeps a learner's state in RocksDB.

Hashing scatters changes over the whole table, so a checkpoint appends the changed rows as a few large
values, and the record that lists them holds the input offset. Whatever that record does not list does
not count. When the appended rows outgrow the table, a checkpoint writes it afresh.
"""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TextIO, cast

import msgspec
import rocksdict

from streamer.config import Config
from streamer.errors import FormatError, StreamerError
from streamer.training import state
from streamer.training.changes import TOUCHED, UNSTORED
from streamer.training.trainer import Trainer

_RECORD = b"record"
_MOST_ROWS_PER_TOUCHED = 3
_MOST_PARTS_BESIDES = 2000


class _Record(msgspec.Struct):
    format: int = state.STATE_FORMAT
    header: bytes = b""
    first_part: int = 0
    next_part: int = 0


def _key(part: int) -> bytes:
    return b"rows" + part.to_bytes(8)


def _options() -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    # Large values live in blob files, which compaction neither reads nor rewrites.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(4096)
    options.set_write_buffer_size(32 << 20)
    options.set_max_log_file_size(1 << 20)
    options.set_keep_log_file_num(3)
    options.set_max_manifest_file_size(16 << 20)
    return options


class Store(AbstractContextManager["Store"]):
    """One process at a time opens a model's folder, except to read."""

    def __init__(self, config: Config, read_only: bool = False) -> None:
        self.folder = config.state_dir / config.model
        self.where = f"the state in {self.folder}"
        self._lock = None
        if read_only and not self.exists(config):
            raise StreamerError(f"{self.folder} holds no state. Run the learner or `streamer train` first.")
        if not read_only:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = _lock(self.folder)
        access = rocksdict.AccessType.read_only() if read_only else rocksdict.AccessType.read_write()
        self._stored_rows = self._table_rows = 0
        with self._explained():
            self._db = rocksdict.Rdict(str(self.folder), _options(), {"default": _options()}, access)
            fields = msgspec.msgpack.decode(self._db.get(_RECORD) or msgspec.msgpack.encode(_Record()))
            state.check_state_format(self.where, fields["format"])
            self._record = msgspec.convert(fields, _Record)
        # Flushes reach the disk in order, so the log would only write everything a second time.
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign, assignment]

    @staticmethod
    def exists(config: Config) -> bool:
        return (config.state_dir / config.model / "CURRENT").exists()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            with self._explained():
                if self._lock:
                    self._db.close()
        except StreamerError:
            if failure is None:
                raise
        finally:
            if self._lock:
                self._lock.close()

    @property
    def header(self) -> state.Header | None:
        return state.decode_header(self._record.header, self.where) if self._record.header else None

    def load(self, trainer: Trainer) -> None:
        """Fill a new learner with the last checkpoint, if there is one."""
        if (header := self.header) is None:
            return
        state.check_owner(header, trainer, self.where)
        state.load_header(trainer, header)
        with self._explained():
            parts = range(self._record.first_part, self._record.next_part)
            self._stored_rows = sum(
                state.load_rows(trainer, cast(bytes, self._db[_key(part)])) for part in parts
            )

    def save(self, trainer: Trainer, afresh: bool = False) -> None:
        """After a failure the learner's changes are no longer tracked, so the process must end."""
        old = self._record
        slots = trainer.changed_slots(UNSTORED)
        if not afresh and self._stored_rows + len(slots) > _MOST_ROWS_PER_TOUCHED * self._table_rows:
            self._table_rows = len(trainer.changed_slots(TOUCHED))
            afresh = self._stored_rows + len(slots) > _MOST_ROWS_PER_TOUCHED * self._table_rows
        if (
            afresh := afresh
            or old.next_part - old.first_part > _MOST_PARTS_BESIDES + self._stored_rows // 1000
        ):
            slots = trainer.changed_slots(TOUCHED)
            self._stored_rows = 0
        record = _Record(
            state.STATE_FORMAT,
            state.encode_header(trainer),
            old.next_part if afresh else old.first_part,
            old.next_part,
        )
        with self._explained():
            for part in state.encode_rows(trainer, slots):
                self._db.put(_key(record.next_part), part, self._unlogged)
                record.next_part += 1
            batch = rocksdict.WriteBatch(raw_mode=True)
            batch.put(_RECORD, msgspec.msgpack.encode(record))
            for part_number in range(old.first_part, record.first_part):
                batch.delete(_key(part_number))
            self._db.write(batch, self._unlogged)
            self._db.flush(True)
            if afresh:
                self._db.compact_range(None, None)
        self._record = record
        self._stored_rows += len(slots)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except StreamerError:
            raise
        except Exception as error:  # rocksdict raises nothing more specific.
            if any(cause in str(error) for cause in ("No space left", "File too large", "quota")):
                raise StreamerError(
                    f"the disk that holds {self.folder} is full ({error}). The last checkpoint is whole: "
                    "make room and start again."
                ) from None
            raise FormatError(
                f"{self.where} is damaged or unreadable ({error}). Move the folder away, and the learner "
                "restores itself from Kafka."
            ) from None


def _lock(folder: Path) -> TextIO:
    file = (folder / "streamer.lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise StreamerError(
            f"another process is using {folder}. Give each learner its own state_dir."
        ) from None
    return file
