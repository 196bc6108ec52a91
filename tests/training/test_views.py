import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dlmsvdd import Config
from dlmsvdd.training.views import view_prior


def embeddings(squared_distance, signed):
    """Unit vectors that are about this far apart."""
    generator = torch.Generator().manual_seed(0)
    shared = torch.ones(400) * (torch.tensor([1.0, -1.0]).repeat(200) if signed else 1)
    own = torch.randn(100, 400, generator=generator) * (squared_distance / (2 - squared_distance)) ** 0.5
    return list(F.normalize(shared + own))


@pytest.mark.parametrize(
    ("distance", "signed", "share"), [(0.3, False, 0), (0.8, False, 0.5), (0.8, True, 0), (1.5, True, 0.5)]
)
def test_a_class_token_must_vary_more_than_a_relus_output_before_the_whole_image_counts(distance, signed, share):
    assert view_prior(Config(), embeddings(distance, signed), np.array([[300, 300]])).image_share == share
