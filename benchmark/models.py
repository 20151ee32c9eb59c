"""The models of `src/models` in PyTorch, each as a function that takes one training step, and the sums along edges."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch
from attention import convolution, delta_rule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding_bag, leaky_relu, mse_loss, normalize, softplus

Steps = Iterator[tuple[str, Callable[[], object]]]


def stepper(optimizer: torch.optim.Optimizer, loss_of_batch: Callable[[], Tensor]) -> Callable[[], object]:
    def step() -> Tensor:
        loss = loss_of_batch()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def head_losses(labels: Tensor) -> Iterator[tuple[str, Callable[[Tensor, Tensor], Tensor]]]:
    """The loss of `x` and a tied table, in each of PyTorch's forms. The label 0 is ignored."""
    yield "PyTorch", lambda x, table: cross_entropy(x @ table.T, labels, ignore_index=0)
    if not labels.all():
        yield "PyTorch, rows left out", lambda x, table: cross_entropy(x[labels != 0] @ table.T, labels[labels != 0])


def distilgpt2(sequences: int, length: int, vocabulary: int) -> Steps:
    if not find_spec("transformers"):
        return
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(vocab_size=vocabulary, n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model = GPT2Model(config)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    text = (vocabulary ** torch.rand(sequences, length + 1)).long()
    labels = (text[:, 1:] * (torch.arange(length) >= length // 2)).flatten()

    def training(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], object]:
        return stepper(optimizer, lambda: loss(model(text[:, :-1]).last_hidden_state.flatten(0, 1), model.wte.weight))

    # Leaving rows out is never the slower form, and a step takes seconds.
    *_, (name, loss) = head_losses(labels)
    yield name, training(loss)


def graph_network(nodes: int, edges: int, heads: int) -> Steps:
    """With no heads, the layers are convolutions. PyTorch gets its edges sorted beforehand."""
    width, classes = 128, 16
    features, labels = torch.randn(nodes, width), torch.randint(classes, [nodes])
    sources, targets = torch.randint(nodes, [edges]), torch.randint(nodes, [edges]).sort().values
    multiply = sparse_product(sources, targets, torch.rand(edges) / 8, nodes)
    offsets = torch.searchsorted(targets, torch.arange(nodes))

    def sum_by_target(values: Tensor) -> Tensor:
        return values.new_zeros(nodes, values.shape[1]).index_add_(0, targets, values)

    def by_messages(x: Tensor, weights: Tensor) -> Tensor:
        return sum_by_target((x.index_select(0, sources).view(edges, heads, -1) * weights[..., None]).flatten(1))

    def by_bags(x: Tensor, weights: Tensor) -> Tensor:
        pairs = zip(x.view(nodes, heads, -1).transpose(0, 1).contiguous(), weights.T.contiguous())
        return torch.cat([embedding_bag(sources, rows, offsets, mode="sum", per_sample_weights=own) for rows, own in pairs], 1)

    def attend(scores: Tensor) -> Tensor:
        scores = leaky_relu(scores[:, :heads].index_select(0, sources) + scores[:, heads:].index_select(0, targets), 0.2)
        lowest = scores.new_full([nodes, heads], -torch.inf)
        shifts = lowest.scatter_reduce_(0, targets[:, None].expand_as(scores), scores.detach(), "amax")
        odds = (scores - shifts.index_select(0, targets)).exp()
        return odds / sum_by_target(odds).index_select(0, targets)

    def training(propagate: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], object]:
        layers = nn.ModuleList(nn.Linear(width, size, bias=False) for size in [width, width, classes] + [2 * heads] * 2 * (heads > 0))

        def loss() -> Tensor:
            x = features
            for layer in range(2):
                x = layers[layer](x)
                x = (propagate(x, attend(layers[3 + layer](x))) if heads else multiply(x)).relu()
            return cross_entropy(layers[2](x), labels)

        return stepper(torch.optim.Adam(layers.parameters(), fused=True), loss)

    yield "PyTorch", training(by_messages)
    if heads:
        yield "PyTorch, as bags", training(by_bags)


def sparse_product(sources: Tensor, targets: Tensor, weights: Tensor, nodes: int) -> Callable[[Tensor], Tensor]:
    """A product with a CSR matrix. Its transpose is also made once, and not in each backward pass."""
    ends = torch.stack([targets, sources]), torch.stack([sources, targets])
    matrix, transpose = (torch.sparse_coo_tensor(pair, weights, (nodes, nodes)).to_sparse_csr() for pair in ends)

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context: object, x: Tensor) -> Tensor:
            return matrix @ x

        @staticmethod
        def backward(context: object, *upstream: Tensor) -> Tensor:
            return transpose @ upstream[0]

    product: Callable[[Tensor], Tensor] = Product.apply
    return product


def embedding_bags(rows: int, bags: int, size: int) -> Steps:
    ids, labels = (rows ** torch.rand(bags, size) - 1).long(), torch.randint(16, [bags])
    table, classifier = nn.EmbeddingBag(rows, 64, mode="sum", sparse=True), nn.Linear(64, 16)
    optimizer = torch.optim.Adagrad([table.weight, *classifier.parameters()], 1e-2)
    yield "PyTorch, sparse", stepper(optimizer, lambda: cross_entropy(classifier(table(ids)), labels))


def graph_sum(nodes: int, edges: int, width: int) -> Steps:
    sources, targets = torch.randint(nodes, [2, edges])
    multiply = sparse_product(sources, targets, torch.rand(edges), nodes)
    x = torch.randn(nodes, width, requires_grad=True)
    yield "PyTorch", lambda: torch.autograd.grad(multiply(x).square().sum(), x)


def bag_sums(rows: int, count: int, width: int) -> Steps:
    table, ids = torch.randn(rows, width, requires_grad=True), torch.randint(rows, [count // 32, 32])
    yield "PyTorch", lambda: torch.autograd.grad(embedding_bag(ids, table, mode="sum").square().sum(), table)


def delta_layer(batch: int, length: int, width: int) -> Steps:
    heads = 4
    layers = nn.ModuleList(nn.Linear(width, outputs, bias=False) for outputs in (3 * width, heads, heads, width))
    projection, decay, beta, output = layers
    taps, (x, wanted) = nn.Parameter(torch.rand(3 * width, 4) - 0.5), torch.randn(2, batch, length, width)

    def loss() -> Tensor:
        q, k, v = torch.unflatten(convolution(projection(x), taps), 2, (3, heads, -1)).unbind(2)
        o = delta_rule(normalize(q, dim=3), normalize(k, dim=3), v, softplus(decay(x)) * -0.1, beta(x).sigmoid())
        return mse_loss(output(o.flatten(2)), wanted)

    if find_spec("transformers"):
        yield "PyTorch", stepper(torch.optim.AdamW([taps, *layers.parameters()], 1e-4, fused=True), loss)


MODELS: dict[str, Callable[[int, int, int], Steps]] = {
    "distilgpt2": distilgpt2,
    "graph convolution": graph_network,
    "graph attention": graph_network,
    "graph-sum": graph_sum,
    "bags": bag_sums,
    "embedding bags": embedding_bags,
    "Gated DeltaNet layer": delta_layer,
}
