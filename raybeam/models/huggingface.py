"""An encoder-decoder or a causal language model of Hugging Face's transformers as a scorer."""

from collections.abc import Mapping
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.errors import InputError

ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
"""The kinds of layer whose whole state is keys and values."""


class _State(NamedTuple):
    """The model sees each hypothesis as one row of its batch: rows = batch * width."""

    outputs: Tensor  # [batch, width, moves]
    tokens: Tensor  # [rows, prompt + step]
    mask: Tensor | None  # [rows, input]; the attention mask of the encoder's input, or the prompt's
    encoded: Any  # the encoder's output; None for a causal model
    cache: dict[str, Any]  # the argument for keys and values, by the name that the model gives it


class HuggingFaceScorer:
    """Its inputs are what the model's tokenizer or processor gives, and its moves are token ids.

    A causal model's inputs are prompts, padded on either side. An encoder-decoder's may have
    `decoder_input_ids`, [batch, prompt], which replace the start token; where there are `labels`,
    both are ignored. With `normalize`, a move's raw output is its log-probability, and otherwise
    its logit.
    """

    def __init__(self, model: Any, *, normalize: bool = True) -> None:
        if not model.can_generate():
            raise InputError(
                f"{type(model).__name__} does not generate. Load the model with a class such as "
                "AutoModelForSeq2SeqLM or AutoModelForCausalLM."
            )
        self.model, self.normalize = model, normalize
        # A wrapper, such as torch.compile's, hides which arguments the model takes.
        inner = next(module for module in model.modules() if hasattr(type(module), "can_generate"))
        self._name, self._takes = type(inner).__name__, set(signature(inner.forward).parameters)
        # Without positions, a causal model may count the padding. A recurrent layer may read it,
        # and overwrites its cache, which autograd cannot follow. Such models get neither.
        config = model.config.get_text_config()
        layers = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", ())
        self._regular = model.config.is_encoder_decoder or (
            "position_ids" in self._takes and ATTENTION.issuperset(layers)
        )

    def start(self, inputs: Mapping[str, Tensor]) -> _State:
        if not self.model.config.is_encoder_decoder:
            return self._decode(*self._prompts(inputs), None, {}, width=1)
        inputs = dict(inputs)
        tokens = inputs.pop("decoder_input_ids", None)
        if inputs.pop("labels", None) is not None:
            tokens = None  # a collator has made them of the labels, for teacher forcing
        encoded = self.model.get_encoder()(**inputs, return_dict=True)
        if tokens is None:
            first = self.model.generation_config.decoder_start_token_id
            tokens = torch.full((len(encoded[0]), 1), first, device=encoded[0].device)
        return self._decode(tokens, inputs.get("attention_mask"), encoded, {}, width=1)

    def score(self, state: _State, step: int) -> Tensor:
        return state.outputs

    def advance(self, state: _State, parent: Tensor, move: Tensor) -> _State:
        """This reorders the state's cache in place, by operations that autograd follows."""
        (batch, width, _), k = state.outputs.shape, parent.shape[1]
        rows = (parent + width * torch.arange(batch, device=parent.device).unsqueeze(1)).flatten()
        # The mask and all that the encoder gives are the same across a beam, so only a new width
        # changes them.
        mask, encoded = state.mask, state.encoded
        for cache in state.cache.values():
            own = getattr(cache, "self_attention_cache", cache)
            (own if k == width else cache).reorder_cache(rows)
        if k != width:
            mask = None if mask is None else mask[rows]
            encoded = None if encoded is None else type(encoded)(last_hidden_state=encoded[0][rows])
        tokens = torch.cat([state.tokens[rows], move.reshape(-1, 1)], dim=1)
        return self._decode(tokens, mask, encoded, state.cache, width=k)

    def _prompts(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The tokens and their mask, [batch, longest prompt], with all padding on the left."""
        if others := sorted(inputs.keys() - {"input_ids", "attention_mask"}):
            raise InputError(
                f"A causal model's inputs are input_ids and attention_mask, not {others[0]}. "
                "Give it the prompts alone, and give their continuations to the task."
            )
        tokens = inputs["input_ids"]
        mask, order = inputs.get("attention_mask", torch.ones_like(tokens)).long().sort(stable=True)
        shortest, longest = map(int, mask.sum(1).aminmax())
        if shortest == 0:
            raise InputError("A prompt is empty. Begin it with the tokenizer's bos_token.")
        if shortest < longest and not self._regular:
            raise InputError(
                f"{self._name} takes no position_ids or has layers other than plain attention, so "
                "padding could change its scores. Give it batches of equally long prompts."
            )
        return tokens.gather(1, order)[:, -longest:], mask[:, -longest:]

    def _causal_arguments(self, tokens: Tensor, mask: Any, new: slice) -> dict[str, Any]:
        prompt, moves = mask.shape[1], tokens.shape[1] - mask.shape[1]
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if context and prompt + moves > context:
            raise InputError(
                f"{self._name} reads at most {context} tokens (max_position_embeddings), but the "
                f"longest prompt has {prompt} and the search has added {moves}. "
                "Shorten the prompts, or lower the task's limit."
            )
        mask = pad(mask, (0, moves), value=1)
        offered = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, new], "logits_to_keep": 1}
        taken = {name: value for name, value in offered.items() if name in self._takes}
        return {"input_ids": tokens[:, new], "attention_mask": mask, **taken}

    def _decode(
        self, tokens: Tensor, mask: Tensor | None, encoded: Any, cache: dict[str, Any], width: int
    ) -> _State:
        model, new = self.model, slice(-1 if cache else 0, None)
        if encoded is None:
            arguments = self._causal_arguments(tokens, mask, new)
        else:
            source = {"encoder_outputs": encoded, "attention_mask": mask}
            arguments = {"decoder_input_ids": tokens[:, new], **source}
        # Skipped layers would leave gaps in a cache, and with gradient checkpointing the model
        # fills none. Without one, each step reads all tokens.
        skips = any(getattr(model.config, key, 0) for key in ("decoder_layerdrop", "layerdrop"))
        use_cache = self._regular and not (model.training and skips)
        result = model(**arguments, **cache, use_cache=use_cache, return_dict=True)
        logits = result.logits[:, -1].unflatten(0, (-1, width))
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        cache = {
            name: value
            for name, value in result.items()
            if hasattr(value, "reorder_cache") and value.get_seq_length() > 0
        }
        outputs = logits.log_softmax(2) if self.normalize else logits
        return _State(outputs, tokens, mask, encoded, cache)
