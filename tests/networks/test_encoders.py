"""The thesis's encoder on grid codes and on tiled pixels."""

import itertools

import pytest
import torch

from exploregym.networks.encoders import ThesisEncoder
from exploregym.sb3 import make_minigrid


@pytest.mark.parametrize("embed_cells", [False, True])
@pytest.mark.parametrize("view_size", [3, 7])
def test_computation_by_tile_matches_whole_images(embed_cells, view_size):
    torch.manual_seed(0)
    env = make_minigrid("MiniGrid-KeyCorridorS3R3-v0", 40, seed=0, observation="rgb", agent_view_size=view_size)
    images = torch.tensor(env.reset())
    encoder = ThesisEncoder(images.shape[1:], True, 1 / 255, embed_cells).double()
    actual, expected = encoder(images), encoder(images.double())
    torch.testing.assert_close(actual, expected)
    grad_outputs, parameters = torch.randn_like(expected), list(encoder.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(y, parameters, grad_outputs) for y in (actual, expected)))


def test_hook_on_convolution_sees_whole_images():
    encoder, shapes = ThesisEncoder((56, 56, 3), True), []
    encoder.conv1.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    encoder(torch.zeros(20, 56, 56, 3, dtype=torch.uint8))
    assert shapes == [(20, 3, 56, 56)]


@pytest.mark.parametrize("side", [3, 5, 7])
def test_every_code_in_every_corner_changes_features(side):
    torch.manual_seed(0)
    cells = torch.tensor(list(itertools.product(range(11), range(6), range(4))), dtype=torch.uint8)
    for x, y in itertools.product((0, -1), repeat=2):
        views = torch.zeros(len(cells), side, side, 3, dtype=torch.uint8)
        views[:, x, y] = cells
        features = ThesisEncoder((side, side, 3), embed_cells=True)(views)
        assert len(features.unique(dim=0)) == len(cells)


@pytest.mark.parametrize("value", [200, 0.5, -1.0])
def test_embedding_rejects_values_that_are_not_codes(value):
    with pytest.raises(ValueError, match="MiniGrid's codes"):
        ThesisEncoder((9, 9, 3), embed_cells=True)(torch.full((1, 9, 9, 3), value))
