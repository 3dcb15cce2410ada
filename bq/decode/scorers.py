"""What the search asks for probabilities: one model, or the three views' models in lockstep."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bq.data.vocabulary import VIEWS, Vocabulary, WordClass
from bq.decode.cache import CachedDecoder
from bq.decode.search import NEVER
from bq.model.graphs import Recorder
from bq.model.saved import Conventions

TINY = 1e-30  # keeps logarithms finite


class Tokens:
    """The vocabulary's tables on the models' device, and that device's streams."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device, conventions: Conventions | None = None) -> None:
        self.start = conventions.start if conventions else vocabulary.bos
        self._suppressed = conventions.suppressed if conventions else None
        self.vocabulary, self.device, self.recorder = vocabulary, device, Recorder(device)
        word, first = (torch.from_numpy(table).to(device) for table in (vocabulary.is_word, vocabulary.is_first))
        self.is_word = word
        self.classless = torch.from_numpy(np.flatnonzero(vocabulary.is_classless)).to(device)
        self.subwords = torch.stack([word & first, word & ~first]).float()  # [2, vocabulary]
        ids = np.arange(vocabulary.size, dtype=np.int32)
        views = [
            np.concatenate(
                [vocabulary.view(ids, np.where(vocabulary.is_word, by, WordClass.NONE), own) for by in VIEWS.values()]
            )
            for own in VIEWS.values()
        ]
        self.views = torch.from_numpy(np.stack(views)).long().to(device)  # [view, class * vocabulary + token]

    def forbidden(self, own: WordClass | None) -> Tensor:
        """The ids that a model never writes: control tokens, unused ids, and placeholders that are not in its view."""
        if self._suppressed is not None:
            return torch.tensor(self._suppressed, dtype=torch.long, device=self.device)
        vocabulary, allowed = self.vocabulary, self.vocabulary.is_writable.copy()
        if own is not None:
            allowed[vocabulary.placeholders] = np.repeat(np.arange(len(VIEWS)) != own, 2)
        return torch.from_numpy(np.flatnonzero(~allowed)).to(self.device)


class DecoderScorer:
    def __init__(self, decoders: Sequence[CachedDecoder], tokens: Tokens) -> None:
        self.decoders, self.tokens, self.device = decoders, tokens, tokens.device
        self.documents, self.vocabulary = len(decoders[0].ancestry), tokens.vocabulary.size
        self.start, self.end = tokens.start, tokens.vocabulary.eos
        self.repeatable: Tensor | None = None

    def attribute(self, parents: Tensor, choices: Tensor) -> Tensor:
        return choices

    def keep(self, documents: Tensor) -> None:
        for decoder in self.decoders:
            decoder.keep(documents)


class OneModel(DecoderScorer):
    """A plain model, or with `own` one view that writes placeholders for the other classes."""

    def __init__(self, decoder: CachedDecoder, tokens: Tokens, own: WordClass | None = None) -> None:
        super().__init__([decoder], tokens)
        self.forbidden = tokens.forbidden(own)
        self.repeatable = None if own is None else ~tokens.is_word  # gold views repeat `= = =`

    def log_probabilities(self, parents: Tensor, choices: Tensor) -> Tensor:
        scores = self.decoders[0].logits(parents, choices).log_softmax(-1, dtype=torch.float32)
        return scores.index_fill_(-1, self.forbidden, NEVER)


class Lockstep(DecoderScorer):
    """The noun, verb and rest models agree on the kind of the next token, and that kind's model picks the word.

    If each decoder reads its own view, a token's class changes what they read, so a choice is a class and a token.
    If they all read the summary, a choice is a token, and its probability is summed over the classes.
    """

    def __init__(self, decoders: Sequence[CachedDecoder], tokens: Tokens, read_views: bool) -> None:
        super().__init__(decoders, tokens)
        self.read_views = read_views
        self.by_class: list[Tensor] = []

    def log_probabilities(self, parents: Tensor, choices: Tensor) -> Tensor:
        def predict(index: int) -> Tensor:
            read = self.tokens.views[index][choices] if self.read_views else choices
            return self.decoders[index].logits(parents, read).softmax(-1, dtype=torch.float32)

        probabilities = self.tokens.recorder.side_by_side([partial(predict, index) for index in range(len(VIEWS))])
        noun, verb, rest = self.by_class = lockstep(probabilities, self.tokens)
        return (torch.cat(self.by_class, -1) if self.read_views else (noun + verb).add_(rest)).log_()

    def attribute(self, parents: Tensor, choices: Tensor) -> Tensor:
        """Where the classes are summed, a token's writer is the model that gave it the most."""
        if self.read_views:
            return choices
        shares = torch.stack([p.flatten(1).gather(1, parents * self.vocabulary + choices) for p in self.by_class])
        return shares.argmax(0) * self.vocabulary + choices


def lockstep(probabilities: Sequence[Tensor], tokens: Tokens) -> list[Tensor]:
    """The three models' [..., vocabulary] probabilities -> for each class, the merged probabilities of its tokens."""
    own = torch.stack([p @ tokens.subwords.T for p in probabilities]).clamp_min(TINY)  # [class, ..., first or later]
    # Each model's opinion of the six slots and of the classless tokens: [model, ..., 6 + classless].
    opinions = torch.stack(
        [torch.cat([p[..., tokens.vocabulary.placeholders], p[..., tokens.classless]], -1) for p in probabilities]
    )
    for index, mass in enumerate(own):
        opinions[index, ..., 2 * index : 2 * index + 2] = mass
    agreed = opinions.clamp_min(TINY).log().mean(0).softmax(-1)
    slots, classless = agreed[..., :6].split(2, -1), agreed[..., 6:]
    # A word's probability is its slot's, times its share of that slot under its own class's model.
    (is_first, is_later), words = tokens.subwords, []
    for slot, mass, p in zip(slots, own, probabilities, strict=True):
        first, later = (slot / mass).split(1, -1)
        words.append((first * is_first).addcmul_(later, is_later).mul_(p))
    words[0][..., tokens.classless] = classless
    return words
