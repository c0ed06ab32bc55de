import os
from unittest.mock import patch

import pytest

from raybeam.sweeps.connection import PRIVATE_ENVIRONMENT


@pytest.fixture
def ray():
    """Import Ray as raybeam does. A plain import would keep later tests from starting it."""
    with patch.dict(os.environ, PRIVATE_ENVIRONMENT):
        import ray

        yield ray
