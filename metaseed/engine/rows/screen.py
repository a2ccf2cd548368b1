"""Passes over wide rows on the 8-bit screen."""

from functools import partial

import numpy as np
from numpy import ndarray

from metaseed.engine import memory
from metaseed.engine.jit.int8 import (
    HAS_DOT_INSTRUCTION,
    PANEL,
    ROWS,
    SHORT_SUMS,
)
from metaseed.engine.jit.simd import (
    aligned_zeros,
)
from metaseed.engine.kernels import screen
from metaseed.engine.kernels.codes import Codes, Grid, Panels
from metaseed.engine.rows.blocks import Blocks
from metaseed.engine.rows.tracking import (
    Assigner,
    DenseTracker,
    Recount,
    Tracker,
    assign_once,
    drifts,
)

WIDEST = 16_384  # features; the integer sums and the allowances for rounding hold up to here
_PIECE = 1 << 19  # bytes of codes made at a time, where they are not kept
_SCORES = 1 << 18  # bounds held at a time


def saves_time(rows: Blocks, k: int, repeated: bool) -> bool:
    """Whether the screen is quicker than the dense kernel, by enough to be worth compiling."""
    n, d = rows.n_rows, rows.n_features
    if not ((HAS_DOT_INSTRUCTION or SHORT_SUMS) and 24 <= d <= WIDEST and k > 1 and n >= 256):
        return False
    # Codes that are kept also save reading the rows, which pays at a small k if they are long.
    pays = d * (k + 2) >= 8000 if repeated else k >= PANEL and d * k >= 16_000
    return bool(pays and n * d * (k + 30) >= 5e7)


def tracker_for(rows: Blocks, centers: ndarray) -> Tracker:
    """The tracker that is expected to be quickest."""
    if saves_time(rows, len(centers), repeated=True):
        return ScreenTracker(rows, centers)
    return DenseTracker(rows, centers)


def tracker_bytes(rows: Blocks, k: int) -> int:
    """The memory that `tracker_for` takes in proportion to the rows, labels included."""
    if not saves_time(rows, k, repeated=True):
        return 4 * rows.n_rows
    return 12 * rows.n_rows + code_bytes(rows) * memory.may_keep(rows.X, code_bytes(rows))


def assign_nearest(rows: Blocks, centers: ndarray, labels: ndarray) -> None:
    """Write each row's nearest centre into `labels`, with nothing kept for another pass."""
    if saves_time(rows, len(centers), repeated=False):
        ScreenAssigner(rows, centers, repeated=False)(centers, labels)
    else:
        assign_once(rows, centers, labels)


def code_bytes(rows: Blocks) -> int:
    return int(rows.n_rows * Codes.bytes_per_row(rows.n_features))


def encoded(rows: Blocks, keep: bool) -> tuple[Grid, Codes | None]:
    """The rows' grid and, if memory allows and they are to be kept, their codes."""
    n, d = rows.n_rows, rows.n_features
    weighty = range(n) if rows.weights is None else np.flatnonzero(rows.weights)
    grid = Grid.around(rows.block(np.asarray(weighty[:: max(8, len(weighty) // 1024)])))
    if not keep or not memory.may_keep(rows.X, code_bytes(rows)):
        return grid, None
    codes = Codes.empty(n, d)
    fits = all(rows.map(lambda span: codes.part(span).fill(rows.block(span), grid), 20 + d / 4))
    return grid, codes if fits else None


class ScreenAssigner:
    """An `Assigner`. It hands over to the dense kernel for good where too many centres pass."""

    def __init__(self, rows: Blocks, centers: ndarray, repeated: bool) -> None:
        self.rows, self._repeated = rows, repeated
        self.successor: Assigner | None = None
        self._grid, self._codes = encoded(rows, keep=repeated)
        self._margins = np.zeros(rows.n_rows if repeated else 0, np.float32)
        self._last = centers.copy()
        self._coded = Codes.empty(*centers.shape)
        self._panels = Panels.empty(*centers.shape)

    def __call__(self, centers: ndarray, labels: ndarray) -> None:
        if self.successor is None and not self._screen(centers, labels):
            self._codes, self._margins = None, np.empty(0)
            self.successor = (
                DenseTracker(self.rows, centers).assign
                if self._repeated
                else partial(assign_once, self.rows)
            )
        if self.successor is not None:
            self.successor(centers, labels)

    def _screen(self, centers: ndarray, labels: ndarray) -> bool:
        rows, (k, d) = self.rows, centers.shape
        prepared = self._prepared(centers)
        if prepared is None:
            return False
        size = max(PANEL, _PIECE // d) if self._codes is None else 1 << 15
        height = ROWS * min(max(_SCORES // (ROWS * k), 2), 8)
        given_up = False

        def screen_span(span: slice) -> None:
            nonlocal given_up
            most = min(size, span.stop - span.start)
            scratch = screen.Scratch(
                aligned_zeros((height, len(self._panels.base) + 16), np.float32),
                aligned_zeros((height, PANEL), np.float32),
                np.empty(height + ROWS, np.int32),
                np.zeros(height + ROWS, np.float32),
                np.empty(height, np.int32),
                np.empty(height),
                np.empty(height),
            )
            spare = Codes.empty(most, d) if self._codes is None else self._codes
            for start in range(span.start, span.stop, size):
                piece = slice(start, min(start + size, span.stop))
                block = rows.block(piece)
                codes = spare.part(piece if spare is self._codes else slice(len(block)))
                if given_up or not (
                    (spare is self._codes or codes.fill(block, self._grid))
                    and screen.assign(
                        block, codes, prepared, self._margins[piece], labels[piece], scratch
                    )
                ):
                    given_up = True

        rows.map(screen_span, 30 + (k + PANEL) * d / 300)
        return not given_up

    def _prepared(self, centers: ndarray) -> screen.Centers | None:
        exact, coded, grid = np.array(centers, order="C"), self._coded, self._grid
        exact.flags.writeable = False  # as blocks of rows are, so that both share a kernel
        # Past these scales float64 squares overflow or vanish, which the dense kernel reports.
        if not 1e-140 < grid.scale < 1e140 or not coded.fill(exact, grid):
            return None
        drift, self._last = drifts(self._last, exact, grid.scale), exact
        panels = self._panels.fill(coded)
        doubt = (exact.shape[1] / PANEL + 32) * 2.0**-23
        panels.base[:] *= 1 - doubt
        longest = float((np.sqrt(coded.squares) / coded.steps).max()) * 1.001
        coarsest = float((coded.errors / coded.steps).max())
        return screen.Centers(exact, panels, longest, coarsest, doubt, grid.scale, drift)


class ScreenTracker(Recount):
    def __init__(self, rows: Blocks, centers: ndarray) -> None:
        self._screen = ScreenAssigner(rows, centers, repeated=True)
        super().__init__(rows, self._screen)

    def unsure(self) -> ndarray | None:
        return None if self._screen.successor else np.flatnonzero(self._screen._margins <= 0)
