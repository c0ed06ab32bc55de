"""Comparing the core or a GPU with the plain path on the CPU, on the machine about to use it."""

import os
import platform
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.errors import InputError
from raybeam.kernels.build import InstructionSet
from raybeam.kernels.core import Core
from raybeam.models.base import Sizes
from raybeam.models.taggers import Main, Simplified
from raybeam.runtime.precision import float32_products
from raybeam.search.entry import rollout
from raybeam.tasks.tagging import Tagging

GPU_TOLERANCE = 0.1
"""Wide enough for TF32, whose rounding can also switch a ReLU. A fault gives an error near 1."""

OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version, on Linux
OLDER_CUDA = "https://download.pytorch.org/whl/cu126"  # for Maxwell to Hopper


@torch.inference_mode(False)
@torch.enable_grad()
def core_agrees(instructions: InstructionSet) -> bool:
    """Return whether the core gets a small batch's gradient right, with each kind of product.

    The beam follows the oracle, so that rounding cannot change the hypotheses.
    """
    generator = torch.Generator().manual_seed(0)
    with torch.random.fork_rng(devices=[]):
        model = Simplified(Sizes(70, 70, 70, word_dim=5, pos_dim=2, label_dim=3, hidden_dim=80))
    model.initialize(generator)

    def error(sentences: int, bfloat16: bool) -> Tensor:
        words, postags, labels = torch.randint(70, (3, sentences, 3), generator=generator)
        batch = Batch(words, postags, labels, lengths := torch.full((sentences,), 3))
        core, task = Core(model, instructions, bfloat16), Tagging(labels, lengths, 70)
        loss = rollout(model, batch, task, beam_size=7, strategy="oracle").loss.sum()
        expected = torch.autograd.grad(loss, core.trained)
        difference = [-gradient for gradient in expected]
        core.rollout(batch, beam_size=7, strategy="oracle")
        core.add_gradients(difference)
        return torch.nn.utils.get_total_norm(difference) / torch.nn.utils.get_total_norm(expected)

    with float32_products(torch.device("cpu")):
        return bool(error(1, False) < 1e-4 and error(4, False) < 1e-4 and error(4, True) < 0.02)


@cache
def check_gpus(count: int = 1) -> bool:
    """Return whether there is a GPU. If a kind among the first `count` fails, raise with the cure.

    `torch.cuda.is_available` does not tell: it is false with an old driver, as if there were no
    GPU, and true on a GPU for which torch has no code.
    """
    name = "GPU"
    capability: tuple[int, int] | None = None
    present = range(min(count, torch.cuda.device_count()))
    try:
        kinds = {
            (torch.cuda.get_device_capability(i), torch.cuda.get_device_name(i)): i for i in present
        }
        for kind in sorted(kinds):  # the oldest first, since it makes cuDNN fail on the others too
            capability, name = kind
            if not (error := gradient_error(torch.device("cuda", kinds[kind]))) < GPU_TOLERANCE:
                raise RuntimeError(f"its gradient differs from the CPU's by {error:.0%}")
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as failure:
        cause = str(failure).strip().split("\n")[0].split(". ")[0].rstrip(".")
        if "out of memory" not in cause:  # which may pass, and which each run reports for itself
            raise InputError(
                f"A test batch failed on the {name} of {platform.node()}: {cause}.\n"
                f"{_cure(cause, capability)}\n"
                "To train on the CPU, set CUDA_VISIBLE_DEVICES= or give a sweep --gpus-per-trial 0."
            ) from None
    return bool(present)


@torch.inference_mode(False)
@torch.enable_grad()
def gradient_error(device: torch.device) -> float:
    """Return the relative error of a small batch's gradient. `Main` uses cuDNN and cuBLAS."""

    def gradient(device: torch.device) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        with torch.random.fork_rng(devices=[]):
            model = Main(Sizes(70, 70, 70, word_dim=5, pos_dim=2, label_dim=3, hidden_dim=80))
        model.initialize(generator)
        words, postags, labels = torch.randint(70, (3, 4, 3), generator=generator).to(device)
        batch = Batch(words, postags, labels, lengths := torch.full((4,), 3, device=device))
        task = Tagging(labels, lengths, 70)
        loss = rollout(model.to(device), batch, task, beam_size=7, strategy="oracle").loss.sum()
        parts = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])
        return torch.cat([part.flatten() for part in parts]).cpu()

    with float32_products(device):
        expected = gradient(torch.device("cpu"))
        return float((gradient(device) - expected).norm() / expected.norm())


def _cure(cause: str, capability: tuple[int, int] | None) -> str:
    cuda, release = str(torch.version.cuda), torch.__version__.partition("+")[0]
    install = f"pip install --force-reinstall torch=={release}"
    older = f"install torch for CUDA 12.6: {install} --index-url {OLDER_CUDA}"
    if "too old" in cause and (driver := OLDEST_DRIVERS.get(cuda.partition(".")[0])):
        other = "." if cuda.startswith("12.") else f", or {older}"
        return f"torch for CUDA {cuda} needs driver {driver}. Update the driver{other}"
    if capability and torch.version.cuda:
        names = torch.cuda.get_arch_list()  # such as sm_75 and sm_90a
        built = [divmod(int(name.split("_")[1].rstrip("af")), 10) for name in names]
        lacks = "This torch has no code for compute capability {}.{}.".format(*capability)
        if capability < min(built):
            return f"{lacks} Use a newer GPU, or {older}"
        if capability[0] > max(built)[0]:
            return f"{lacks} Install one for a newer CUDA, such as PyPI's: {install}"
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        if any(any(Path(folder).glob(f"{name}*.so*")) for name in ("libcudnn", "libcublas")):
            return (
                f"LD_LIBRARY_PATH has {folder}, whose CUDA libraries hide torch's own. "
                "Run `unset LD_LIBRARY_PATH` first, and on a cluster before `ray start`."
            )
    return "Check the GPU and its driver with nvidia-smi."
