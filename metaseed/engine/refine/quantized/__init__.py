"""K-means for many clusters or wide rows, at a cost that hardly grows with k.

Bisecting K-means gives a start. Each iteration then makes split-merge moves (`split_merge`),
reassigns every row among 64 centres near its own by 8-bit products (`neighbours`), and applies
Hartigan's method to the near ties (`near_ties`).
"""

from metaseed.engine.refine.quantized.refiner import QuantizedRefiner

__all__ = ["QuantizedRefiner"]
