"""The fixed yardstick for speed: beam-aware training one sentence at a time, in plain PyTorch.

It trains with `continue`, `log_neighbors` and the paper's recipe. It shares no code with raybeam,
and must not be made faster: every ratio in the docs is a ratio to it.
"""

import json
import time
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn

HIDDEN = 256


def read_corpus(train: Path) -> tuple[list[Tensor], list[int]]:
    """Return each sentence as [3, T] ids of words, POS tags and labels, and the three sizes."""
    rows = [json.loads(line) for line in train.read_text(encoding="utf-8").splitlines()]
    vocabularies = {}
    for field, min_count in (("words", 2), ("postags", 2), ("supertags", 1)):
        counts = Counter(token for row in rows for token in row[field])
        kept = [token for token, count in counts.items() if count >= min_count]
        vocabularies[field] = {token: i for i, token in enumerate(kept, start=min_count - 1)}
    sentences = [
        torch.tensor(
            [[ids.get(token, 0) for token in row[field]] for field, ids in vocabularies.items()]
        )
        for row in rows
    ]
    return sentences, [max(ids.values()) + 1 for ids in vocabularies.values()]


class Model(nn.Module):
    def __init__(self, main: bool, words: int, tags: int, labels: int) -> None:
        super().__init__()
        self.main, self.labels = main, labels
        self.word, self.pos, self.label = (
            nn.Embedding(words, 64),
            nn.Embedding(tags, 16),
            nn.Embedding(labels, 64),
        )
        self.history = nn.LSTMCell(64, HIDDEN)
        self.out = nn.Linear(HIDDEN if main else HIDDEN + 80, labels)
        if main:
            self.encoder = nn.LSTM(80, HIDDEN, bidirectional=True)
            self.merge = nn.Linear(2 * HIDDEN, HIDDEN, bias=False)
            self.from_input = nn.Linear(HIDDEN, HIDDEN, bias=False)
            self.from_history = nn.Linear(HIDDEN, HIDDEN, bias=False)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.xavier_uniform_(weight)

    def encode(self, sentence: Tensor) -> Tensor:
        x = torch.cat([self.word(sentence[0]), self.pos(sentence[1])], dim=1)
        return self.from_input(self.merge(self.encoder(x)[0]).relu()) if self.main else x

    def score(self, x: Tensor, h: Tensor) -> Tensor:
        if self.main:
            return self.out((self.from_history(h) + x).relu())
        return self.out(torch.cat([h, x.expand(len(h), -1)], dim=1))


def rollout(model: Model, sentence: Tensor, k: int) -> Tensor:
    """Run the beam over one sentence; return the summed loss (zero when decoding)."""
    h = c = torch.zeros(1, HIDDEN, device=sentence.device)
    score = cost = total = torch.zeros(1, device=sentence.device)
    for x, gold in zip(model.encode(sentence), sentence[2], strict=True):
        scores = (score[:, None] + model.score(x, h)).flatten()
        if torch.is_grad_enabled():
            total = total + nn.functional.cross_entropy(scores, cost.argmin() * model.labels + gold)
        score, kept = scores.topk(k)
        parent, label = kept // model.labels, kept % model.labels
        cost = cost[parent] + (label != gold)
        h, c = model.history(model.label(label), (h[parent], c[parent]))
    return total


def measure(model: Model, sentences: list[Tensor], k: int) -> dict[str, int]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train(sentence: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = rollout(model, sentence, k)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return loss

    decode = torch.no_grad()(lambda sentence: rollout(model, sentence, k))
    tokens = sum(sentence.shape[1] for sentence in sentences)
    rates = {}
    for name, step in (("train", train), ("decode", decode)):
        step(sentences[0]).item()
        start = time.perf_counter()
        for sentence in sentences:
            step(sentence).item()
        rates[f"{name}_tokens_per_s"] = round(tokens / (time.perf_counter() - start))
    return rates
