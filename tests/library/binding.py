"""libstreamer.so through ctypes, as streamer.h declares it."""

import ctypes
import json
import os
from ctypes import c_char_p, c_double, c_int64, c_size_t, c_void_p

import numpy as np

from streamer.serving.engine.settling import WINNER


class Info(ctypes.Structure):
    _fields_ = (("version", c_int64), ("event", c_int64), ("model", ctypes.c_char * 256))


class RefusedError(Exception):
    def __init__(self, code, event, text):
        super().__init__(text)
        self.code, self.event = code, event


def load(path):
    library = ctypes.CDLL(str(path), use_errno=True)
    asking = [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p]
    for name, result, arguments in [
        ("open", c_void_p, [c_char_p]),
        ("close", None, [c_void_p]),
        ("score_with_info", ctypes.c_int, asking),
        ("rank", ctypes.c_int, asking),
        ("version", c_int64, [c_void_p]),
        ("age_s", c_double, [c_void_p]),
        ("error", c_char_p, [ctypes.c_int]),
    ]:
        function = getattr(library, f"streamer_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class Model:
    def __init__(self, library, path):
        self._library = library
        self._model = library.streamer_open(bytes(path))
        if not self._model:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._library.streamer_close(self._model)

    @property
    def version(self):
        return self._library.streamer_version(self._model)

    @property
    def age_s(self):
        return self._library.streamer_age_s(self._model)

    def score(self, body):
        """The scores and the `Info`. A body is a dict, bytes, or an array of bytes."""
        return self._ask(self._library.streamer_score_with_info, body, np.float64)

    def rank(self, body):
        return self._ask(self._library.streamer_rank, body, WINNER)

    def _ask(self, function, body, dtype):
        data = np.frombuffer(json.dumps(body).encode() if isinstance(body, dict) else body, np.uint8)
        out, info = np.empty(5000, dtype), Info()
        count = function(
            self._model, data.ctypes.data, len(data), out.ctypes.data, len(out), ctypes.byref(info)
        )
        if count < 0:
            raise RefusedError(count, info.event, self._library.streamer_error(count).decode())
        return out[:count], info
