"""Give a plain model the placeholders of a view, without disturbing what it knows.

Its training has pushed their logits far down. A few steps at a fine-tune's rate move an output row very little,
so their six output rows are first fitted alone, which is a logistic regression.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from bq.data.packing import Batch
from bq.model.hardware import Hardware
from bq.model.transformer import Transformer, label_losses

RIDGE = 1e-3
ITERATIONS = 100


def fit_placeholders(model: Transformer, batches: Iterable[Batch], placeholders: slice, hardware: Hardware) -> None:
    head, seen, labels = model.head.project, [], []

    def record(_: torch.nn.Module, inputs: tuple[Tensor], logits: Tensor) -> None:
        seen.append((inputs[0].float(), logits[:, : placeholders.start].float().logsumexp(-1, keepdim=True)))

    with torch.no_grad(), hardware.autocast(), head.register_forward_hook(record):
        for batch in batches:
            model.eval()(batch)
            labels.append(model.tensor(batch.labels))
    model.train()
    states, words = map(torch.cat, zip(*seen, strict=True))
    kinds = (torch.cat(labels) - placeholders.start + 1).clamp_min(0)  # 0: any token of the text
    rows, bias = _regress(states - states.mean(0), words - words.mean(), kinds, placeholders.stop - placeholders.start)
    with torch.no_grad():
        head.weight[placeholders] = rows
        head.bias[placeholders] = bias + words.mean() - rows @ states.mean(0)


def _regress(states: Tensor, words: Tensor, kinds: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Rows and biases whose logits, after `words` as the first, predict `kinds`."""
    rows, bias = (states.new_zeros(shape, requires_grad=True) for shape in ((count, states.shape[1]), (count,)))
    optimizer = torch.optim.LBFGS([rows, bias], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = label_losses(torch.cat([words, states @ rows.T + bias], 1), kinds).mean() + RIDGE * rows.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return rows, bias
