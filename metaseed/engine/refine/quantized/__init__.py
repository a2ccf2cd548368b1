"""A search for many centres, or among wide rows, whose cost hardly grows with k.

Cells are halved, those that gain most first, until there are k. Then, in rounds, each row chooses
among 64 centres near its own by 8-bit products, near ties are looked at again, and where halving
one cluster gains more than joining two others costs, a centre moves over.
"""

from metaseed.engine.refine.quantized.costs import (
    needed_bytes,
    round_work,
    searched_rows,
    seed_work,
)
from metaseed.engine.refine.quantized.points import WIDEST
from metaseed.engine.refine.quantized.refiner import QuantizedRefiner

__all__ = ["WIDEST", "QuantizedRefiner", "needed_bytes", "round_work", "searched_rows", "seed_work"]
