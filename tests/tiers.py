"""Puts a few of a simulation's seeds into the quick tier, and the others into the slow one."""

import os

import pytest


def seeds(quick, in_all):
    """For `parametrize`."""
    count = int(os.environ.get("STREAMER_TEST_SEEDS", in_all))
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= quick else ()) for seed in range(count)]
