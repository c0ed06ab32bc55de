"""Pretrain a Hugging Face model by teacher forcing, and then train it in its beam.

    python examples/finetune_huggingface.py distilbert/distilgpt2
    python examples/finetune_huggingface.py google-t5/t5-small --updates 12

The control goes on with teacher forcing, from the same weights and on the same batches. In the
generated data, a date such as "7 March 1984" is to be rewritten as "March 7, 1984". This needs
transformers, and downloads the model.
"""

import argparse
import calendar
import copy
import itertools
import random

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import raybeam

Date = tuple[int, str, int]
BATCH_SIZE, BEAM_SIZE, HELD_OUT = 4, 4, 32
LIMIT = 12  # moves, with the end

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", nargs="?", default="distilbert/distilgpt2", help="a name or a folder")
parser.add_argument("--updates", type=int, default=6, help="in each phase")
parser.add_argument("--lr", type=float, default=1e-4)
options = parser.parse_args()

config = AutoConfig.from_pretrained(options.model)
kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
model = kind.from_pretrained(options.model, dtype=torch.float32)  # in evaluation mode: no dropout
tokenizer = AutoTokenizer.from_pretrained(options.model)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none


def collate(dates: list[Date]) -> tuple[dict[str, torch.Tensor], raybeam.EditDistance, list[str]]:
    """A batch: the model's inputs, the task, and the gold texts."""
    sources = [f"rewrite: {day} {month} {year} =" for day, month, year in dates]
    targets = [f" {month} {day}, {year}" for day, month, year in dates]  # the space is in a token
    gold = tokenizer(targets, add_special_tokens=False, padding=True, return_tensors="pt")
    task = raybeam.EditDistance(
        gold.input_ids,
        gold.attention_mask,
        moves=config.vocab_size,
        end_move=tokenizer.eos_token_id,
        limit=LIMIT,
    )
    return tokenizer(sources, padding=True, return_tensors="pt"), task, targets


def train(model: torch.nn.Module, dates: list[Date], **method: str | int) -> None:
    scorer = raybeam.HuggingFaceScorer(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
    for start in range(0, len(dates), BATCH_SIZE):
        inputs, task, _ = collate(dates[start : start + BATCH_SIZE])
        raybeam.rollout(scorer, inputs, task, **method).loss.mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def evaluate(name: str, model: torch.nn.Module, dates: list[Date]) -> None:
    inputs, task, gold = collate(dates)
    moves = raybeam.decode(raybeam.HuggingFaceScorer(model), inputs, task, beam_size=BEAM_SIZE)
    texts = [tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in moves]
    right = sum(text.strip() == target.strip() for text, target in zip(texts, gold, strict=True))
    print(f"{name}: {right} of {len(gold)} right; {texts[0]!r} for {gold[0]!r}")


random.seed(0)
dates = list(itertools.product(range(1, 29), calendar.month_name[1:], range(1980, 2020)))
random.shuffle(dates)
held_out, rest = dates[:HELD_OUT], dates[HELD_OUT:]
first, second = (random.choices(rest, k=options.updates * BATCH_SIZE) for _ in range(2))

train(model, first, preset="log_likelihood")
evaluate("pretrained", model, held_out)

control = copy.deepcopy(model)
train(control, second, preset="log_likelihood")
evaluate("then more teacher forcing", control, held_out)

train(model, second, preset="beam_dagger", beam_size=BEAM_SIZE)
evaluate("then in the beam", model, held_out)
