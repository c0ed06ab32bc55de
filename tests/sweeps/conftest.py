import os
from unittest.mock import patch

import pytest

from raybeam.sweeps.ray.connection import PRIVATE_ENVIRONMENT


@pytest.fixture
def ray():
    """Ray, with the environment in which raybeam starts it."""
    with patch.dict(os.environ, PRIVATE_ENVIRONMENT):
        import ray

        yield ray
