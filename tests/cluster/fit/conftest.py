import itertools
import sys
import time

import pytest


@pytest.fixture
def ticking_clock(monkeypatch):
    """A clock that gains a millisecond at each reading, so that load cannot change a timed fit."""
    readings = itertools.count()

    def clock():
        return next(readings) / 1000

    for name, module in list(sys.modules.items()):
        if name.startswith("metaseed") and vars(module).get("perf_counter") is time.perf_counter:
            monkeypatch.setattr(module, "perf_counter", clock)
