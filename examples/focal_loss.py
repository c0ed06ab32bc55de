"""A plug-in loss with an option, `loss.gamma`.

raybeam sweep quickstart loss=examples/focal_loss.py:focal loss.gamma=0,2 beam_size=4
"""

from torch import Tensor

import raybeam


def focal(n: raybeam.Neighbours, *, gamma: float = 2.0) -> Tensor:
    """`log_neighbors`, turned down where the target g is likely already: [batch].

    After Lin, Goyal, Girshick, He and Dollár, "Focal Loss for Dense Object Detection" (ICCV 2017).
    """
    log_p = n.target.score[:, 0] - n.scores.logsumexp(1)
    doubt = (1 - log_p.exp()).clamp(min=1e-6)  # at 0, a gamma below 1 has no gradient
    return -(doubt**gamma) * log_p
