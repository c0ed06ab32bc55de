"""What a model says about itself, and what a subclass or a plug-in inherits."""

import pytest
import torch
from taggers import TAGGERS, losses_and_gradients, small_trainer

PLUGINS = """
import torch
from raybeam.models.base import ModelBase
from raybeam.models.taggers import Simplified

class Silent(Simplified):
    def score(self, state, step):
        return 0 * super().score(state, step)

class Pretrained(ModelBase):
    start = score = advance = print

    def __init__(self, sizes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((2, 2), 7.0))

class Plain(torch.nn.Linear):
    start = score = advance = print
    initialize = parameter_groups = None  # names that mean something only in a ModelBase

    def __init__(self, sizes):
        super().__init__(2, 2)
        self.weight.data.fill_(7.0)
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("model", TAGGERS)
def test_the_built_in_taggers_train_on_their_fast_path(model):
    trainer = small_trainer(model=model)
    assert trainer.path.name == "core"


def test_a_subclass_does_not_inherit_the_fast_path(plugins):
    trainer = small_trainer(model=f"{plugins}:Silent", beam_size=1)
    losses, _ = losses_and_gradients(trainer, trainer.path.scorer, rows=[0])
    assert losses.item() == pytest.approx(5 * torch.tensor(7).log())  # 5 words, 7 even labels
    assert trainer.path.name == "plain"


@pytest.mark.parametrize("name", ["Pretrained", "Plain"])
def test_weights_that_a_model_brings_are_kept(plugins, name):
    assert (small_trainer(model=f"{plugins}:{name}").model.weight == 7).all()
