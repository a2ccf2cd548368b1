"""ONNX nodes, written as expressions. They use only operators that are alike in opsets 13 to 21."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

FLOAT32, FLOAT64 = 1, 11  # as in onnx.TensorProto


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass
class Graph:
    prefix: str  # of all names, which must differ from those of a Pipeline's other steps
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, ndarray] = field(default_factory=dict)

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """Add a node, and return its output. Inputs that are no tensors become constants."""
        name = f"{self.prefix}{kind}{len(self.nodes)}"
        self.nodes.append(Node(kind, [*map(self._name, inputs)], [name], attributes))
        return Tensor(self, name)

    def output(self, tensor: "Tensor", name: str) -> None:
        self.nodes.append(Node("Identity", [tensor.name], [name], {}))

    def _name(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return value.name
        name, array = f"{self.prefix}constant{len(self.constants)}", np.asarray(value)
        self.constants[name] = array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)
        return name


def _operator(kind: str) -> Any:
    return lambda self, other: self.apply(kind, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: Graph
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ["Add", "Sub", "Mul", "Div"])
    __lt__, __le__, __gt__ = map(_operator, ["Less", "LessOrEqual", "Greater"])
    __matmul__, __and__ = map(_operator, ["MatMul", "And"])

    def apply(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.add(kind, self, *others, **attributes)

    def cast(self, kind: int) -> "Tensor":
        return self.apply("Cast", to=kind)

    def where(self, then: Any, otherwise: Any) -> "Tensor":
        return self.apply("Where", then, otherwise)

    def take(self, index: Any, axis: int = 0) -> "Tensor":
        return self.apply("Gather", index, axis=axis)

    def expanded(self, axis: int = -1) -> "Tensor":
        return self.apply("Unsqueeze", [axis])

    def sum(self, keepdims: bool = False) -> "Tensor":
        """Along the last axis, as are `squares` and `argmin`."""
        return self.apply("ReduceSum", [-1], keepdims=int(keepdims))

    def squares(self, keepdims: bool = False) -> "Tensor":
        return (self * self).sum(keepdims)

    def argmin(self) -> "Tensor":
        """Of a table; a tie goes to the first."""
        return self.apply("ArgMin", axis=1, keepdims=0)

    def min(self) -> "Tensor":
        """Of each row of a table."""
        lowest = self.apply("GatherElements", self.argmin().expanded(), axis=1)
        return lowest.apply("Squeeze", [1])

    def nonzero(self) -> "Tensor":
        """The indices at which a mask is true, as a table with a row for each."""
        return self.apply("NonZero").apply("Transpose")
