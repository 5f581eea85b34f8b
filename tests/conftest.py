import os

import pytest
import torch
from helpers import random_log

os.environ["CST_OFFLINE"] = "1"
torch.set_num_threads(1)


@pytest.fixture
def log():
    return random_log()


@pytest.fixture
def base():
    """Twelve rows on which IPS values "always action 1" at exactly 0.75."""
    return {
        "context": [0, 1] * 6,
        "action": [0] * 4 + [1] * 4 + [2] * 4,
        "outcome": [1, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0],
        "propensity": [1 / 3] * 12,
    }
