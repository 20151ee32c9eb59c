"""Runs other frameworks on seeded inputs, and holds their results against recorded.json.

`tests/src/peers.rs` follows the manual's advice on the same inputs, and must give the same results. With
`RECORD=1` this writes the file instead.
"""

import json
import math
import os
from pathlib import Path

import mlx.core as mx
import onnx
import onnxruntime  # type: ignore[import-untyped]
import torch
from mlx_lm.models.gated_delta import gated_delta_ops
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

Case = dict[str, Tensor]
FILE = Path(__file__).with_name("recorded.json")


def draw(*shape: int) -> Tensor:
    """Numbers in (0, 1) that are short to write."""
    return torch.randint(1, 16, shape) / 16


def delta_rule_inputs(query_heads: int, heads: int, keys: int, values: int) -> Case:
    return {
        "q": draw(1, 3, query_heads, keys),
        "k": normalize(draw(1, 3, heads, keys), dim=3),
        "v": draw(1, 3, heads, values),
        "state": draw(1, heads, keys, values),
        "log_decay": -draw(1, 3, heads),
        "beta": draw(1, 3, heads),
    }


def onnx_attention() -> Case:
    """Two queries share each head of keys, and `scale` is 0."""
    case = delta_rule_inputs(4, 2, 2, 3)
    feed = {name: (x if name == "state" else x.flatten(2)).numpy() for name, x in case.items()}
    node = onnx.helper.make_node(
        "LinearAttention", list(feed), ["o", "last"], domain="com.microsoft", update_rule="gated_delta", q_num_heads=4, kv_num_heads=2, scale=0.0
    )
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in feed.items()]
    graph = onnx.helper.make_graph([node], "attention", inputs, list(map(onnx.helper.make_empty_tensor_value_info, node.output)))
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("com.microsoft", 1)], ir_version=10)
    o, last = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return case | {"o": torch.from_numpy(o), "last": torch.from_numpy(last)}


def mlx_attention() -> Case:
    """The state is square, so only its values tell its layout."""
    case = delta_rule_inputs(2, 2, 3, 3)
    given = case | {"log_decay": case["log_decay"].exp()}
    o, last = gated_delta_ops(*(mx.array(given[name].tolist()) for name in ("q", "k", "v", "log_decay", "beta", "state")))
    return case | {"o": torch.tensor(o.tolist()), "last": torch.tensor(last.tolist())}


def pytorch_losses() -> Case:
    logits, weights, labels = draw(4, 3) * 4, draw(3), torch.tensor([2, -100, 0, 2])
    return {
        "logits": logits,
        "weights": weights,
        "labels": labels,
        "weighted": cross_entropy(logits, labels, weights),
        "weighted_and_smoothed": cross_entropy(logits, labels, weights, label_smoothing=0.25),
        "sum": cross_entropy(logits, labels, reduction="sum"),
        "of_no_rows": cross_entropy(logits, torch.full([4], -100)),
    }


def pytorch_padding() -> Case:
    """The second sequence is padding that holds NaN, and no output of it is used."""
    x, weight = torch.tensor([[[1.0, 2.0]], [[math.nan, math.nan]]]), draw(1, 1, 2).requires_grad_()
    [of_weight] = torch.autograd.grad(torch.conv1d(x, weight, padding=1)[0, :, :2].sum(), weight)
    return {"x": x, "weight": weight.detach(), "of_weight": of_weight}


def described(x: Tensor) -> dict[str, list[int] | list[float | None]]:
    """JSON has no NaN, so that is `null`."""
    return {"shape": list(x.shape), "values": [None if math.isnan(value) else round(value, 7) for value in x.flatten().tolist()]}


torch.manual_seed(0)
cases = {case.__name__: case() for case in (onnx_attention, mlx_attention, pytorch_losses, pytorch_padding)}
tensors = {f"{case}.{name}": x for case, named in cases.items() for name, x in named.items()}
if os.environ.get("RECORD"):
    lines = (f"{json.dumps(name)}: {json.dumps(described(x))}" for name, x in tensors.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
recorded = json.loads(FILE.read_text())
assert recorded.keys() == tensors.keys()
for name, x in tensors.items():
    values = torch.tensor([math.nan if value is None else value for value in recorded[name]["values"]], dtype=x.dtype)
    torch.testing.assert_close(x, values.reshape(recorded[name]["shape"]), equal_nan=True, msg=name)
print(f"{len(cases)} passed, 0 failed")
