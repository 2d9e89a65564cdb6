#!/bin/sh
# Numba will not read a cache that it cannot write to, and the image may be mounted read-only.
set -eu
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/streamer/kernels/. "$NUMBA_CACHE_DIR"
exec streamer "$@"
