"""A pretrained encoder as a function from sentences to one vector for each word."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from raybeam.assets.encoders.files import EncoderFiles
from raybeam.models.encoders.loading import load
from raybeam.models.encoders.pieces import MAX_PIECES, NO_WORD, Row, batches

PROBE = torch.tensor([[3, 4, 5], [3, 4, 6]])  # two rows that differ in their last piece


class WordEncoder(nn.Module):
    """A word's vector is the mean of its pieces', in the last layer or the `upper_half`."""

    def __init__(self, files: EncoderFiles, upper_half: bool) -> None:
        super().__init__()
        self.transformer, self.splitter, self.length = load(files)
        self.upper_half = upper_half
        with torch.no_grad():
            first, other = self._states(PROBE, torch.ones_like(PROBE))[:, :2]
            self._takes_bfloat16 = False  # the first DeBERTa's mask overflows in it
            with suppress(RuntimeError), torch.autocast("cpu", torch.bfloat16):
                self._states(PROBE, torch.ones_like(PROBE))
                self._takes_bfloat16 = True
        self.width = first.shape[1]
        self.is_causal = torch.allclose(first, other, atol=1e-5)  # if the last piece told nothing

    def forward(self, sentences: Sequence[Sequence[str]], bfloat16: bool, skip: int = 0) -> Tensor:
        """Return [words, width], sentence after sentence, without each one's first `skip` words.

        The activations of only MAX_PIECES pieces are kept for the backward pass, which computes
        the others again. So memory does not grow with the length of a sentence or of a word.
        """
        rows: list[Row] = []
        words = 0
        for sentence in filter(None, sentences):
            ids, owners = self.splitter.split(sentence)
            owners = np.where(owners < skip, NO_WORD, owners - skip + words)
            rows += self.splitter.rows(Row(ids, owners), self.length, self.is_causal)
            words += len(sentence) - skip

        device, pieces = self.transformer.device, 0
        sums = torch.zeros(words, self.width, device=device)
        counts = torch.zeros(words)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16 and self._takes_bfloat16):
            for batch in batches(rows):
                padded = _pad([row.ids for row in batch], -1).to(device)  # [rows, pieces]
                given = padded.clamp(min=0), (padded >= 0).long()
                if (pieces := pieces + padded.numel()) > MAX_PIECES and torch.is_grad_enabled():
                    states = checkpoint(self._states, *given, use_reentrant=False)
                else:
                    states = self._states(*given)
                owner = _pad([row.words for row in batch], NO_WORD).flatten()
                kept = (owner != NO_WORD).nonzero()[:, 0]  # on the host, so no GPU is awaited
                pieces_kept = states.flatten(0, 1).index_select(0, kept.to(device))
                sums.index_add_(0, owner[kept].to(device), pieces_kept)
                counts += owner[kept].bincount(minlength=words)
        return sums / counts.to(device).unsqueeze(1)

    def _states(self, ids: Tensor, mask: Tensor) -> Tensor:
        """[rows, pieces] -> [rows, pieces, width]. Each layer is normalised, as scales differ."""
        found = self.transformer(
            input_ids=ids, attention_mask=mask, output_hidden_states=self.upper_half
        )
        layers = [found.last_hidden_state]
        if self.upper_half:  # OPT-350m narrows its last layer, which is then left out
            shape = (*ids.shape, self.transformer.config.get_text_config().hidden_size)
            alike = [x for x in found.hidden_states if x.shape == shape]
            layers = alike[-len(found.hidden_states) // 2 :] or layers
        normal = [nn.functional.layer_norm(x.float(), x.shape[-1:]) for x in layers]
        return torch.stack(normal).mean(0)


def _pad(rows: Sequence[np.ndarray], value: int) -> Tensor:
    return pad_sequence(list(map(torch.from_numpy, rows)), batch_first=True, padding_value=value)
