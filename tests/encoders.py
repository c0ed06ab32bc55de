"""Tiny pretrained encoders with random weights, saved as transformers saves them."""

import io
import json
import string
from pathlib import Path

import pytest
import torch

from raybeam.assets.encoders import find, stored_name
from raybeam.models.encoders.words import WordEncoder

transformers = pytest.importorskip("transformers")

POSITIONS = 18  # so that a row has 16 pieces, and sentences of a few words need windows
LETTERS = string.ascii_lowercase
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "the", *LETTERS]
WORD_PIECES += [f"##{letter}" for letter in LETTERS]


def encoder_of(folder, upper_half=False):
    stored = stored_name(str(folder), Path())
    return WordEncoder(find(stored), upper_half)


def save_encoder(folder, causal=False, seed=0):
    """A BERT that spells words out and drops control characters, or a GPT-2 that reads bytes."""
    torch.manual_seed(seed)
    if causal:
        tokenizer = _of_bytes(transformers.GPT2Tokenizer, "<|endoftext|>")
        config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)
    else:
        tokenizer = _of_word_pieces()
        config = transformers.BertConfig(**SIZES, intermediate_size=8)
    config.update({"vocab_size": len(tokenizer), "max_position_embeddings": POSITIONS})
    config.initializer_range = 0.5
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _of_word_pieces():
    return transformers.BertTokenizer(vocab=_numbered(WORD_PIECES), do_lower_case=True)


def _of_bytes(kind, *special):
    from tokenizers.pre_tokenizers import ByteLevel

    return kind(vocab=_numbered([*special, *sorted(ByteLevel.alphabet())]), merges=[])


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def _save(folder, model, tokenizer=None, **keys):
    kind = getattr(transformers, model)
    usual = SIZES | {"vocab_size": len(tokenizer) if tokenizer else 300, "intermediate_size": 8}
    kind(kind.config_class(**usual | keys)).save_pretrained(folder)
    if tokenizer:
        tokenizer.save_pretrained(folder)


def _name_tokenizer(folder, name, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name} | settings))


# Each of the following is laid out as the public model of its name is.


def deberta(folder):
    _save(folder, "DebertaModel", _of_word_pieces())


def deberta_v3(folder):
    """Its tokenizer is only a file of SentencePiece."""
    import sentencepiece

    _save(folder, "DebertaV2Model", relative_attention=True, pos_att_type=["p2c", "c2p"])
    pieces = {
        "pad_piece": "[PAD]",
        "bos_piece": "[CLS]",
        "eos_piece": "[SEP]",
        "unk_piece": "[UNK]",
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"]),
        model_writer=(model := io.BytesIO()),
        **pieces | {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3},
        **{"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1},
    )
    (folder / "spm.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')


def phobert(folder):
    """Its tokenizer gives no offsets, and needs two files besides its tokenizer.json."""
    _save(folder, "RobertaModel")
    (folder / "tokenizer.json").write_text('{"added_tokens": []}')
    (folder / "vocab.txt").write_text("the 1\nf@@ 1\nox 1\n")
    (folder / "bpe.codes").write_text("t h 1\nth e</w> 1\no x</w> 1\n")
    _name_tokenizer(folder, "PhobertTokenizer")


def japanese_bert(folder):
    _save(folder, "BertModel")
    (folder / "vocab.txt").write_text("\n".join(WORD_PIECES))
    _name_tokenizer(folder, "BertJapaneseTokenizer", word_tokenizer_type="basic")


def byt5(folder):
    """Its tokenizer has no vocabulary file."""
    _save(folder, "T5Model", transformers.ByT5Tokenizer(extra_ids=0), d_kv=4, d_ff=8)


def gemma_3(folder):
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *LETTERS]
    tokenizer = transformers.GemmaTokenizer(vocab=_numbered(pieces), merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<image_soft_token>"]})
    keys = {"vocab_size": len(pieces), "head_dim": 4, "num_key_value_heads": 1}
    _save(folder, "Gemma3ForCausalLM", tokenizer, **keys)


def bart_large_cnn(folder):
    tokenizer = _of_bytes(transformers.RobertaTokenizer, "<s>", "<pad>", "</s>", "<unk>")
    keys = {"decoder_layers": 1, "decoder_attention_heads": 2}
    keys |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "vocab_size": tokenizer.mask_token_id}
    _save(folder, "BartForConditionalGeneration", tokenizer, **keys)


def t5_encoder(folder):
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", "▁", *LETTERS]]
    tokenizer = transformers.T5Tokenizer(vocab=pieces, extra_ids=0)
    _save(folder, "T5EncoderModel", tokenizer, d_kv=4, d_ff=8)


def opt_350m(folder):
    tokenizer = _of_bytes(transformers.GPT2Tokenizer, "<|endoftext|>")
    keys = {"word_embed_proj_dim": 4, "ffn_dim": 8, "do_layer_norm_before": False}
    _save(folder, "OPTForCausalLM", tokenizer, **keys)


def squeezebert(folder):
    _save(folder, "SqueezeBertModel", _of_word_pieces(), embedding_size=8)


def qwen(folder, bos_token_id=1):
    tokenizer = _of_bytes(transformers.Qwen2Tokenizer, "<|endoftext|>", "<|start|>")
    keys = {"num_key_value_heads": 1, "bos_token_id": bos_token_id, "initializer_range": 0.5}
    _save(folder, "Qwen2ForCausalLM", tokenizer, **keys)


KINDS = [deberta, deberta_v3, phobert, japanese_bert, byt5, gemma_3, bart_large_cnn]
KINDS += [t5_encoder, opt_350m, squeezebert, qwen]
