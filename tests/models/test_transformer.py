"""The Transformer, built in and as a plug-in."""

from pathlib import Path

import torch
from taggers import CPU, random_dataset, search_arguments, small_trainer

from raybeam.models import transformer
from raybeam.runtime.backend import Backend
from raybeam.runtime.memory import gpu_bytes
from raybeam.sweeps.plan import work


def test_the_transformers_cache_equals_attention_over_the_whole_prefix():
    trainer = small_trainer(model="transformer")
    model, (batch, _) = trainer.model, search_arguments(trainer, rows=[2])
    state, cached = model.start(batch), []
    for step, label in enumerate(batch.labels.T):
        cached.append(model.score(state, step)[0, 0])
        if step < 8:
            state = model.advance(state, 0 * label.unsqueeze(1), label.unsqueeze(1))

    def norm(x):
        return torch.nn.functional.layer_norm(x, [8])

    x = model.from_word(torch.cat([model.word(batch.words[0]), model.pos(batch.postags[0])], 1))
    x[1:] += model.from_label(model.label(batch.labels[0, :-1]))
    back = torch.arange(9).unsqueeze(1) - torch.arange(9)
    bias = (-back / torch.tensor([1, 4, 16, 64]).view(4, 1, 1)).where(back >= 0, -torch.inf)
    for block in model.blocks:
        q, k, v = block.qkv(norm(x)).view(9, 3, 4, 2).permute(1, 2, 0, 3)
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
        x = x + block.mix(attended.transpose(0, 1).flatten(1))
        x = x + block.down(block.up(norm(x)).relu())
    torch.testing.assert_close(torch.stack(cached), model.Wo(norm(x)))


def test_its_one_file_works_as_a_plugin_just_as_it_does_built_in(tmp_path):
    """Only the traits on its line of the registry have to move into the file."""
    traits = "from raybeam.config.components import Traits\n"
    traits += "Transformer.traits = Traits(time_per_hypothesis=3)"
    (tmp_path / "mine.py").write_text(Path(transformer.__file__).read_text() + traits)

    def facts(model):
        keys = {"model": model, "model.layers": 3, "precision": "bfloat16"}
        trainer = small_trainer(**keys)
        return (
            [trainer.train_epoch(epoch)[0].train_loss for epoch in (1, 2)],
            CPU.path(trainer.pipeline).max_tokens(beam_size=4, longest=50),
            gpu_bytes(trainer.config, random_dataset()),
            work(trainer.config),
            Backend.choose(trainer.config, CPU.device).precision,
        )

    assert facts(f"{tmp_path}/mine.py:Transformer") == facts("transformer")
    assert all(
        ours != other for ours, other in zip(facts("transformer"), facts("main"), strict=True)
    )
