"""What the search asks for probabilities: one model, or the three views' models in lockstep."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from bq.data.objectives import WORD_SHARE
from bq.data.vocabulary import VIEWS, Vocabulary, WordClass
from bq.decode.cache import CachedDecoder
from bq.decode.names import Letters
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

    @cached_property
    def letters(self) -> Letters:
        return Letters.of(self.vocabulary, self.device)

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


class ThreeViews(DecoderScorer):
    def predict(self, parents: Tensor, read: Sequence[Tensor]) -> list[Tensor]:
        """Each view's probabilities, after it has `read` its tokens."""

        def predict(decoder: CachedDecoder, tokens: Tensor) -> Tensor:
            return decoder.logits(parents, tokens).softmax(-1, dtype=torch.float32)

        return self.tokens.recorder.side_by_side(
            [partial(predict, *each) for each in zip(self.decoders, read, strict=True)]
        )


class Summed(ThreeViews):
    """For `dadu`, whose views all read the summary. A token's probabilities are added up over them."""

    def __init__(self, decoders: Sequence[CachedDecoder], tokens: Tokens) -> None:
        super().__init__(decoders, tokens)
        # A word is wholly one view's, and the other two give it their share. Every view has punctuation whole.
        self.scale = (tokens.is_word / (1 + 2 * WORD_SHARE)).index_fill_(0, tokens.classless, 1 / len(VIEWS))
        self.by_view: list[Tensor] = []

    def log_probabilities(self, parents: Tensor, choices: Tensor) -> Tensor:
        noun, verb, rest = self.by_view = self.predict(parents, [choices] * len(VIEWS))
        summed = (noun + verb).add_(rest).clamp_min_(TINY).mul_(self.scale)
        return summed.div_(summed.sum(-1, keepdim=True)).log_()

    def attribute(self, parents: Tensor, choices: Tensor) -> Tensor:
        """A token's writer is the view that gave it the most."""
        shares = torch.stack([p.flatten(1).gather(1, parents * self.vocabulary + choices) for p in self.by_view])
        return shares.argmax(0) * self.vocabulary + choices


class Lockstep(ThreeViews):
    """For `dadu-thesis`. The three models agree on the kind of the next token, and that kind's model picks the word.

    Each reads its own view, so a token's class changes what they read, and a choice is a class and a token.
    """

    def log_probabilities(self, parents: Tensor, choices: Tensor) -> Tensor:
        probabilities = self.predict(parents, [view[choices] for view in self.tokens.views])
        return torch.cat(lockstep(probabilities, self.tokens), -1).log_()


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
