"""One operator of ONNX Runtime, on the CPU."""

from collections.abc import Callable, Iterator

from torch import Tensor


def onnx_sides(operator: str, domain: str, inputs: list[Tensor], **attributes: object) -> Iterator[tuple[str, Callable[[], object]]]:
    """Gives a side for an operator with two outputs, if the packages are installed."""
    try:
        import onnx
        import onnxruntime  # type: ignore[import-untyped]
    except ImportError:
        return
    if not inputs[0].is_cpu:
        return
    feed = {f"x{place}": x.contiguous().numpy() for place, x in enumerate(inputs)}
    node = onnx.helper.make_node(operator, list(feed), ["y0", "y1"], domain=domain)
    node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in attributes.items())
    dtype_of = onnx.helper.np_dtype_to_tensor_dtype
    described = [onnx.helper.make_tensor_value_info(name, dtype_of(x.dtype), x.shape) for name, x in feed.items()]
    graph = onnx.helper.make_graph([node], operator, described, list(map(onnx.helper.make_empty_tensor_value_info, node.output)))
    versions = [onnx.helper.make_opsetid(domain, 1 if domain else 21)]
    session = onnxruntime.InferenceSession(onnx.helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString())
    yield "ONNX Runtime", lambda: session.run(None, feed)
