"""The C library inside confluent-kafka, and a consumer's handle in it.

The library's API is public. Where the Python object keeps its handle is not, and the kernels read messages by
their layout in memory. So `Handle.of` answers None for any version but those that were tested. It also proves
the handle before it uses it, and answers None on any build where it cannot.

The Python client's own callbacks abort the process unless one of its own methods is running. So a `Handle`
puts a callback of its own in the place of the one for errors, and is refused for a consumer with any other
that reading may call.
"""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ssize_t, c_void_p
from typing import Any, Self

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, cimpl

from streamer.compiled.kernels import I64

#: Of both the Python client and librdkafka. Add one once test_column_reader.py and test_tokens.py pass.
TESTED_VERSIONS = {"2.15.0", "2.15.1", "2.16.0", "2.16.1", "2.16.2"}

_ErrorCallback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_void_p)
#: For each function, its result and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "rd_kafka_name": (c_void_p, c_void_p),
    "rd_kafka_opaque": (c_void_p, c_void_p),
    "rd_kafka_conf": (c_void_p, c_void_p),
    "rd_kafka_conf_dump": (POINTER(c_char_p), c_void_p, POINTER(c_size_t)),
    "rd_kafka_conf_dump_free": (None, POINTER(c_char_p), c_size_t),
    "rd_kafka_conf_set_error_cb": (None, c_void_p, _ErrorCallback),
    "rd_kafka_queue_get_consumer": (c_void_p, c_void_p),
    "rd_kafka_queue_destroy": (None, c_void_p),
    "rd_kafka_consume_batch_queue": (c_ssize_t, c_void_p, c_int, c_void_p, c_size_t),
    "rd_kafka_message_errstr": (c_char_p, c_void_p),
    "rd_kafka_message_timestamp": (ctypes.c_int64, c_void_p, c_void_p),
    "rd_kafka_message_destroy": (None, c_void_p),
}
_HARMLESS_CALLBACKS = {
    # It is replaced.
    b"error_cb",
    # A consumer that neither subscribes nor commits never calls these.
    b"rebalance_cb",
    b"offset_commit_cb",
    # The library's own threads call these, as long as the log and the logins have no place in the queue.
    b"log_cb",
    b"oauthbearer_token_refresh_cb",
    b"socket_cb",
    b"open_cb",
}
#: The kernels read messages by the layout that they have with pointers of this size.
_POINTER_BYTES = 8
#: A client's name is an array of this size inside its handle.
_NAME_BYTES = 128


def is_tested_version() -> bool:
    return {confluent_kafka.__version__, confluent_kafka.libversion()[0]} <= TESTED_VERSIONS


class Handle:
    """For one thread at a time, and only for a consumer that is assigned its partitions by hand."""

    def __init__(self, library: ctypes.CDLL, consumer: Consumer) -> None:
        self.library = library
        self._consumer = consumer
        self._address = _handle_address(consumer)
        self._errors: list[KafkaError] = []
        _HANDLES[id(consumer)] = self
        library.rd_kafka_conf_set_error_cb(library.rd_kafka_conf(self._address), _ON_ERROR)

    @classmethod
    def of(cls, consumer: Consumer) -> Self | None:
        """From then on, what the consumer's `error_cb` would have heard comes from `take_errors`."""
        library = _library() if is_tested_version() else None
        if library is None or not _has_handle(library, consumer):
            return None
        return cls(library, consumer) if _has_harmless_callbacks(library, consumer) else None

    def consume(self, messages: I64, timeout_s: float) -> int:
        """Put messages' addresses into the array, and say how many. It waits only for the first.

        The caller must destroy each of them.
        """
        if _handle_address(self._consumer) != self._address:
            raise RuntimeError("Consumer closed")
        consume = self.library.rd_kafka_consume_batch_queue
        start = messages.ctypes.data
        queue = self.library.rd_kafka_queue_get_consumer(self._address)
        try:
            count: int = consume(queue, 0, start, len(messages))
            if not count and timeout_s and consume(queue, round(timeout_s * 1000), start, 1) == 1:
                count = 1 + consume(queue, 0, start + _POINTER_BYTES, len(messages) - 1)
        finally:
            self.library.rd_kafka_queue_destroy(queue)
        return count

    def take_errors(self) -> list[KafkaError]:
        """The client's errors since the last call. A consumer gets a fatal one among its messages."""
        errors = self._errors
        self._errors = []
        return errors


#: By the address of their consumer, which is what the library hands to a callback.
_HANDLES = weakref.WeakValueDictionary[int, Handle]()


def _note_error(_: int, code: int, reason: bytes | None, consumer_address: int) -> None:
    if handle := _HANDLES.get(consumer_address):
        handle._errors.append(KafkaError(code, (reason or b"").decode(errors="replace")))


_ON_ERROR = _ErrorCallback(_note_error)
# A client may still be closing while the interpreter ends, so its callback must never be freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_ON_ERROR))


@functools.cache
def _library() -> ctypes.CDLL | None:
    """The copy that the extension module has loaded, wherever it lies."""
    if ctypes.sizeof(c_void_p) != _POINTER_BYTES:
        return None
    try:
        library = ctypes.CDLL(cimpl.__file__)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype = result
            function.argtypes = arguments
    except (OSError, AttributeError):
        return None
    return library


def _handle_address(consumer: Consumer) -> int:
    """The first word after Python's own header of the object. Closing sets it to 0."""
    return c_size_t.from_address(id(consumer) + object.__basicsize__).value


def _has_handle(library: ctypes.CDLL, consumer: Consumer) -> bool:
    """Whether that word points to a client which has a consumer's name, and points back to this object."""
    if type(consumer).__basicsize__ < object.__basicsize__ + _POINTER_BYTES:
        return False
    address = _handle_address(consumer)
    if not _peek(address, _POINTER_BYTES):
        return False
    # This only adds an offset to the address.
    name = _peek(library.rd_kafka_name(address), _NAME_BYTES).partition(b"\0")[0]
    return b"#consumer-" in name and library.rd_kafka_opaque(address) == id(consumer)


def _peek(address: int, size: int) -> bytes:
    """The bytes at any address, or none. The system copies them, and gives an error where we would crash."""
    reading, writing = os.pipe()
    try:
        return os.read(reading, os.write(writing, (ctypes.c_char * size).from_address(address)))
    except OSError:
        return b""
    finally:
        os.close(reading)
        os.close(writing)


def _has_harmless_callbacks(library: ctypes.CDLL, consumer: Consumer) -> bool:
    count = c_size_t()
    dump = library.rd_kafka_conf_dump(library.rd_kafka_conf(_handle_address(consumer)), ctypes.byref(count))
    settings = dict(zip(dump[0 : count.value : 2], dump[1 : count.value : 2], strict=True))
    library.rd_kafka_conf_dump_free(dump, count)
    callbacks = {name for name in settings if name.endswith(b"_cb")}
    queues_logins = (
        b"oauthbearer_token_refresh_cb" in callbacks and settings.get(b"enable_sasl_queue") != b"true"
    )
    return callbacks <= _HARMLESS_CALLBACKS and settings.get(b"log.queue") == b"false" and not queues_logins
