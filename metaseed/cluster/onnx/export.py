"""`to_onnx`, and the methods by which skl2onnx converts an estimator inside a Pipeline."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import metaseed
from metaseed.cluster.model import FittedModel
from metaseed.cluster.onnx.graph import FLOAT64, Graph, Tensor
from metaseed.cluster.onnx.labelling import answers

_OPSET, _IR_VERSION = 15, 8  # of 2021, so that old runtimes read the model too


class OnnxExport:
    """For KMeans and its subclasses."""

    model_: Any  # a `FittedModel`

    def to_onnx(self) -> Any:
        """This fitted model as an `onnx.ModelProto`. It needs the extra "onnx".

        The input `X` is float32 rows. The outputs are `labels` and `distances`, and for
        RobustKMeans also `outliers` and `outlier_scores`. A row that `predict` would refuse,
        as for infinity, gets the label -1.
        """
        try:
            from onnx import TensorProto, helper, numpy_helper
        except ImportError as error:
            raise ImportError(
                'to_onnx needs the onnx extra: in metaseed\'s folder, pip install ".[onnx]"'
            ) from error

        def declared(name: str, kind: str, *width: int) -> Any:
            element_type = getattr(TensorProto, kind.upper())
            return helper.make_tensor_value_info(name, element_type, ["rows", *width])

        outputs = _outputs(self.model_)
        graph = _graph_of(self.model_, "", ["X"], list(outputs))
        body = helper.make_graph(
            [helper.make_node(*node[:3], **node.attributes) for node in graph.nodes],
            type(self).__name__,
            [declared("X", "Float", self.model_.centers.shape[1])],
            [declared(name, *form) for name, form in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
        )
        return helper.make_model(
            body,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="metaseed",
            producer_version=metaseed.__version__,
        )

    def onnx_parser(self) -> Callable[..., list[str]]:
        """For skl2onnx: names the outputs."""
        return lambda scope=None, inputs=None: list(_outputs(self.model_))

    def onnx_shape_calculator(self) -> Callable[[Any], None]:
        """For skl2onnx: gives the outputs their types."""
        from skl2onnx.common import data_types

        def declare(operator: Any) -> None:
            rows, forms = operator.inputs[0].get_first_dimension(), _outputs(self.model_).values()
            for variable, (kind, *width) in zip(operator.outputs, forms, strict=True):
                name = "Boolean" if kind == "Bool" else kind
                variable.type = getattr(data_types, f"{name}TensorType")([rows, *width])

        return declare

    def onnx_converter(self) -> Callable[[Any, Any, Any], None]:
        """For skl2onnx: adds the nodes."""
        from onnx import helper

        def convert(scope: Any, operator: Any, container: Any) -> None:
            if container.target_opset < 13:
                raise ValueError(f"{type(self).__name__} needs a target_opset of 13 or more.")
            prefix = scope.get_unique_variable_name("metaseed") + "_"
            inputs = _in_fitted_order(self, operator.inputs)
            graph = _graph_of(self.model_, prefix, inputs, operator.output_full_names)
            for name, array in graph.constants.items():
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                container.add_initializer(name, kind, array.shape, array.ravel())
            for node in graph.nodes:
                container.add_node(*node[:3], name=f"{node.outputs[0]}_node", **node.attributes)

        return convert


def _outputs(model: FittedModel) -> dict[str, list[Any]]:
    """The type and any width of each, by its name."""
    robust = {"outliers": ["Bool"], "outlier_scores": ["Float"]} if model.outliers else {}
    return {"labels": ["Int64"], "distances": ["Float", len(model.centers)], **robust}


def _in_fitted_order(estimator: Any, inputs: list[Any]) -> list[str]:
    """The names of skl2onnx's inputs, of which it makes one for each column of a frame."""
    widths = [variable.type.shape[-1] for variable in inputs]
    needed = estimator.model_.centers.shape[1]
    if all(isinstance(width, Integral) for width in widths) and sum(widths) != needed:
        raise ValueError(f"The input has {sum(widths)} features, but the model expects {needed}.")
    by_name = {variable.raw_name: variable for variable in inputs}
    if set(names := getattr(estimator, "feature_names_in_", [])) == set(by_name):
        inputs = [by_name[name] for name in names]
    return [variable.full_name for variable in inputs]


def _graph_of(model: FittedModel, prefix: str, inputs: list[str], outputs: list[str]) -> Graph:
    if model.outliers is not None and model.geometry.blank_label < 0:
        raise ValueError(
            'RobustKMeans with missing="ignore" cannot be exported to ONNX; '
            "impute the missing values first, or use KMeans."
        )
    graph = Graph(prefix)
    columns = [Tensor(graph, name).cast(FLOAT64) for name in inputs]
    rows = graph.add("Concat", *columns, axis=1) if columns[1:] else columns[0]
    for tensor, name in zip(answers(rows, model), outputs, strict=True):
        graph.output(tensor, name)
    return graph
