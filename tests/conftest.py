import pytest
import torch

from raybeam.store.folder import ResultsFolder
from raybeam.training.trainer import Trainer


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def results_folder(tmp_path):
    folder = ResultsFolder.open(str(tmp_path / "results"))
    folder.create()
    return folder


@pytest.fixture
def before_epoch(monkeypatch):
    """Do something once, as that epoch is about to be trained."""
    actions, train_epoch = {}, Trainer.train_epoch

    def act_and_train(self, epoch, *rest):
        actions.pop(epoch, lambda: None)()
        return train_epoch(self, epoch, *rest)

    monkeypatch.setattr(Trainer, "train_epoch", act_and_train)
    return actions


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
