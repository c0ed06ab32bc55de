"""The adapter for Hugging Face's models, against the library's own results."""

import pytest
import torch
from torch.testing import assert_close

import raybeam

transformers = pytest.importorskip("transformers")

MOVES, END, LIMIT = 7, 1, 6
SPECIAL = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": END}
TOKENS = torch.tensor([[3, 4, 5, 6, 1], [2, 1, 0, 0, 0], [6, 6, 3, 1, 0]])
INPUTS = {"input_ids": TOKENS, "attention_mask": (TOKENS > 0).long()}
GOLD, GOLD_LENGTHS = torch.tensor([[4, 4, 2], [0, 0, 0], [5, 3, 0]]), torch.tensor([3, 0, 2])
LEFT = torch.tensor([[3, 4, 5, 6, 2], [END, END, END, END, 3], [END, END, END, 6, 4]])
PROMPTS = {
    "input_ids": LEFT,
    "attention_mask": torch.tensor([[1] * 5, [0] * 4 + [1], [0, 0, 1, 1, 1]]),
}
"""Padded as for GPT-2, with the end token. The last prompt also begins with it."""

CAUSAL = {
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": {"intermediate_size": 8, "num_key_value_heads": 1},
    "opt": {"ffn_dim": 8, "word_embed_proj_dim": 8},
    "bloom": {},
    "recurrent_gemma": {"intermediate_size": 8, "block_types": ["attention", "recurrent"]},
    "mamba": {"state_size": 2},
}
families = pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "llama"])


def tiny(family, **keys):
    """Random weights, large enough for the outputs to depend on the input and on the prefix."""
    torch.manual_seed(0)
    kind = transformers.AutoModelForSeq2SeqLM
    if family in CAUSAL:
        kind = transformers.AutoModelForCausalLM
        keys |= CAUSAL[family] | {"num_hidden_layers": 2, "num_attention_heads": 2}
        keys |= {"bos_token_id": END}
    elif family == "t5":
        keys |= {"d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}
    else:
        for side in "encoder", "decoder":
            keys |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
        keys |= {"dropout": 0.0, "forced_eos_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=MOVES, hidden_size=8, **SPECIAL, **keys
    )
    model = kind.from_config(config).double().eval()
    for weight in model.parameters():
        if weight.dim() == 2:
            torch.nn.init.normal_(weight, std=0.6)
    return model


def task_of(rows=slice(None), moves=MOVES, limit=LIMIT):
    keys = {"moves": moves, "end_move": END, "limit": limit}
    return raybeam.EditDistance(GOLD[rows], GOLD_LENGTHS[rows], **keys)


def inputs_of(model):
    return INPUTS if model.config.is_encoder_decoder else PROMPTS


def own_scores(model, inputs, example, moves):
    """Before each move and after the last, for one example with no padding and no cache."""
    given = inputs["input_ids"][example, inputs["attention_mask"][example] > 0].unsqueeze(0)
    if model.config.is_encoder_decoder:
        tokens = torch.tensor([[model.config.decoder_start_token_id, *moves]])
        logits = model(input_ids=given, decoder_input_ids=tokens, use_cache=False).logits
    else:
        tokens = torch.tensor([[*given[0], *moves]])
        logits = model(input_ids=tokens, use_cache=False).logits
    return logits[0, -1 - len(moves) :].log_softmax(1)


@torch.no_grad()
def assert_agrees_with_the_library(model, inputs, task, normalize):
    scorer = raybeam.HuggingFaceScorer(model, normalize=normalize)
    greedy = model.generate(
        **inputs, max_new_tokens=task.steps, num_beams=1, do_sample=False, pad_token_id=0
    )[:, 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1] :]
    ours = raybeam.decode(scorer, inputs, task, beam_size=1)
    assert ours.clamp(min=0)[:, : greedy.shape[1]].tolist() == greedy.tolist()

    for k in 2, 9:
        found = raybeam.search_outputs(scorer, inputs, task, beam_size=k, scoring="log_softmax")
        for example, (outputs, scores, lengths) in enumerate(zip(*found, strict=True)):
            for moves, score, length in zip(outputs.tolist(), scores, lengths, strict=True):
                own = own_scores(model, inputs, example, moves[:length])
                assert_close(score, own[range(length), moves[:length]].sum(), atol=1e-4, rtol=1e-4)
    assert found.lengths.unique().numel() > 1


@families
@pytest.mark.parametrize("normalize", [True, False])
def test_greedy_outputs_and_scores_are_the_librarys(family, normalize):
    model = tiny(family)
    assert_agrees_with_the_library(model, inputs_of(model), task_of(), normalize)


@pytest.mark.integration
def test_the_same_holds_for_t5_small():
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    texts = ["The house is small.", "Thank you.", "We train the model inside its beam."]
    texts = [f"translate English to German: {text}" for text in texts]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    task = task_of(moves=model.config.vocab_size, limit=20)
    assert_agrees_with_the_library(model, inputs, task, normalize=True)


@pytest.mark.integration
def test_the_same_holds_for_distilgpt2():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    texts = ["The house is", "Thanks", "We train the model inside its beam, and it works."]
    inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
    keys = {"moves": model.config.vocab_size, "end_move": tokenizer.eos_token_id, "limit": 8}
    task = raybeam.EditDistance(GOLD, GOLD_LENGTHS, **keys)
    assert_agrees_with_the_library(model, inputs, task, normalize=True)


class OneByOne:
    """Runs the whole model on each hypothesis alone. The state holds their moves."""

    def __init__(self, model):
        self.model = model

    def start(self, inputs):
        return inputs, torch.zeros(len(inputs["input_ids"]), 1, 0, dtype=torch.long)

    def score(self, state, step):
        inputs, beams = state
        scores = [
            own_scores(self.model, inputs, example, moves)[-1]
            for example, beam in enumerate(beams.tolist())
            for moves in beam
        ]
        return torch.stack(scores).unflatten(0, beams.shape[:2])

    def advance(self, state, parent, move):
        inputs, beams = state
        parents = beams[torch.arange(len(beams)).unsqueeze(1), parent]
        return inputs, torch.cat([parents, move.unsqueeze(2)], 2)


def loss_and_gradients(scorer, inputs=None):
    scorer.model.zero_grad()
    inputs = inputs or inputs_of(scorer.model)
    loss = raybeam.rollout(scorer, inputs, task_of(limit=4), beam_size=3).loss
    loss.sum().backward()
    return loss, {name: weight.grad for name, weight in scorer.model.named_parameters()}


@families
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_gradients_flow_through_the_cache(family, recompute):
    model = tiny(family).train()
    expected = loss_and_gradients(OneByOne(model))
    if recompute:
        model.gradient_checkpointing_enable()
    scorer = raybeam.HuggingFaceScorer(model)
    assert bool(scorer.start(inputs_of(model)).cache) != recompute
    ours = loss_and_gradients(scorer)
    assert_close(ours, expected, atol=1e-4, rtol=1e-4)  # T5 and Llama normalise in float32


@pytest.mark.parametrize(("family", "key"), [("bart", "decoder_layerdrop"), ("opt", "layerdrop")])
def test_a_model_that_skips_layers_trains_without_the_cache(family, key):
    model = tiny(family, **{key: 0.5})
    scorer = raybeam.HuggingFaceScorer(model)
    assert scorer.start(inputs_of(model)).cache
    model.train()
    assert not any(scorer.start(inputs_of(model)).cache for _ in range(8))
    assert loss_and_gradients(scorer)[0].isfinite().all()


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_scores_depend_neither_on_the_batch_nor_on_the_slot(family):
    """These prompts are padded on the right."""

    def collate(rows):
        longest = INPUTS["attention_mask"][rows].sum(1).max()
        return {name: t[rows, :longest] for name, t in INPUTS.items()}, task_of(rows, limit=4)

    raybeam.check_scorer(raybeam.HuggingFaceScorer(tiny(family)), [0, 1], collate)


def test_a_wrapped_model_still_gets_its_positions():
    class Wrapper(torch.nn.Sequential):
        def forward(self, **arguments):
            return self[0](**arguments)

    model = tiny("gpt2")
    wrapper = Wrapper(model)
    wrapper.config, wrapper.can_generate = model.config, model.can_generate
    assert_close(*(raybeam.HuggingFaceScorer(m).start(PROMPTS).outputs for m in (wrapper, model)))


@pytest.mark.parametrize("family", ["bloom", "mamba", "recurrent_gemma"])
def test_a_model_without_positions_or_with_a_recurrence_needs_equally_long_prompts(family):
    model = tiny(family)
    scorer = raybeam.HuggingFaceScorer(model)
    with pytest.raises(raybeam.InputError, match=f"{type(model).__name__} .* equally long"):
        scorer.start(PROMPTS)
    equal = {name: t[:, :2] for name, t in INPUTS.items()}
    expected = loss_and_gradients(OneByOne(model), equal)
    assert_close(loss_and_gradients(scorer, equal), expected, atol=1e-4, rtol=1e-4)


def test_the_context_may_be_filled_but_not_exceeded():
    """The last move is never read, and neither is padding that all prompts have."""
    scorer = raybeam.HuggingFaceScorer(tiny("gpt2", n_positions=7))
    padded = {name: torch.nn.functional.pad(t, (0, 9)) for name, t in PROMPTS.items()}
    assert raybeam.search_outputs(scorer, padded, task_of(limit=3), beam_size=9).lengths.max() == 3
    with pytest.raises(raybeam.InputError, match=r"at most 7 tokens .* has 5 .* added 3"):
        raybeam.decode(scorer, padded, task_of(limit=4), beam_size=9)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"labels": LEFT}, "not labels"), ({"attention_mask": LEFT == 3}, "A prompt is empty")],
)
def test_wrong_prompts_are_named(wrong, message):
    with pytest.raises(raybeam.InputError, match=message):
        raybeam.HuggingFaceScorer(tiny("gpt2")).start(PROMPTS | wrong)


def test_a_prompt_replaces_the_start_token():
    model, prompt = tiny("bart"), torch.tensor([[0, 3], [0, 5], [0, 2]])
    inputs = INPUTS | {"decoder_input_ids": prompt}
    greedy = model.generate(**inputs, max_new_tokens=LIMIT)[:, 2:]
    ours = raybeam.decode(raybeam.HuggingFaceScorer(model), inputs, task_of(), beam_size=1)
    assert ours.clamp(min=0)[:, : greedy.shape[1]].tolist() == greedy.tolist()


def test_a_collators_labels_do_not_reach_the_model():
    scorer = raybeam.HuggingFaceScorer(tiny("t5"))
    collated = INPUTS | {"labels": GOLD, "decoder_input_ids": GOLD.roll(1, 1)}
    assert torch.equal(scorer.start(collated).outputs, scorer.start(INPUTS).outputs)


def test_another_kind_of_model_is_refused():
    with pytest.raises(raybeam.InputError, match="BartModel does not generate"):
        raybeam.HuggingFaceScorer(tiny("bart").model)
