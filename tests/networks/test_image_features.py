"""The chunked CNN on large images, against the same modules under plain autograd."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from exploregym.bonuses import make_bonus
from exploregym.data import resolve_space_spec
from exploregym.networks import image_features
from exploregym.networks.image_features import reuse_features
from exploregym.networks.observation_encoder import ObservationEncoder, ObservationWhitening
from exploregym.networks.whitening import Whitening

BYTE_IMAGES = spaces.Box(0, 255, (4, 28, 28), np.uint8, seed=0)
NESTED_SPACE = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (28, 36, 3)), spaces.Box(-1, 1, (2,))], seed=0)


@pytest.fixture
def convolved_rows(monkeypatch):
    """The number of images in each chunk that has been scaled, forward or backward."""
    counts, scale_rows = [], image_features._scale_rows

    def count_and_scale(images, rows, *scaling):
        counts.append(len(rows))
        return scale_rows(images, rows, *scaling)

    monkeypatch.setattr(image_features, "_CHUNK_VALUES", 4 * 4 * 28 * 28)
    monkeypatch.setattr(image_features, "_scale_rows", count_and_scale)
    return counts


def make_encoder(space, whitens):
    """Return an encoder, and 20 rows of which 10 are distinct."""
    torch.manual_seed(0)
    codec = resolve_space_spec(space)
    rows = torch.from_numpy(np.concatenate([codec.pack(space.sample(), None) for _ in range(10)]))
    whitening = ObservationWhitening(codec) if whitens else None
    if whitening:
        whitening.update_statistics(rows[:2])  # so few that other rows are clipped
    return ObservationEncoder(codec, "auto", whitening=whitening), torch.cat([rows, rows.flip(0)])


def copy_with_hook(encoder):
    """Return a copy that runs its modules as written."""
    reference = copy.deepcopy(encoder)
    reference.register_forward_hook(lambda *_: None)
    return reference


def compute_gradients(encoder, rows):
    outputs = encoder(rows)
    loss = (outputs.square().sum(1) * torch.arange(len(rows))).mean()
    return outputs, torch.autograd.grad(loss, list(encoder.parameters()))


@pytest.mark.parametrize("whitens", [False, True])
@pytest.mark.parametrize("space", [BYTE_IMAGES, NESTED_SPACE])
def test_outputs_and_gradients_match_autograd(space, whitens, convolved_rows):
    encoder, rows = make_encoder(space, whitens)
    expected = compute_gradients(copy_with_hook(encoder), rows)
    assert not convolved_rows
    torch.testing.assert_close(compute_gradients(encoder, rows), expected, atol=1e-4, rtol=1e-4)
    assert sorted(convolved_rows) == [2, 2, 4, 4, 4, 4]


def test_recorded_pass_serves_one_gradient_step(convolved_rows):
    encoder, rows = make_encoder(BYTE_IMAGES, True)
    expected = compute_gradients(copy_with_hook(encoder), rows)
    with reuse_features(records_gradients=True):
        with torch.no_grad():
            assert not encoder(rows[:8]).requires_grad
        for total_rows in 20, 40:  # the second step has the same weights, but the first has freed the graph
            torch.testing.assert_close(compute_gradients(encoder, rows), expected, atol=1e-4, rtol=1e-4)
            assert sum(convolved_rows) == total_rows


@pytest.mark.parametrize("name", ["bodies.0.layers.2.weight", "whitening.leaves.0.mean"])
def test_features_are_recomputed_after_a_write_through_numpy(name):
    encoder, rows = make_encoder(BYTE_IMAGES, True)
    with reuse_features(records_gradients=False), torch.no_grad():
        encoder(rows)
        encoder.state_dict()[name].numpy()[0] += 1
        torch.testing.assert_close(encoder(rows), copy_with_hook(encoder)(rows), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layer", [torch.nn.Conv2d(4, 16, 8, 4, padding=1), torch.nn.Conv2d(4, 16, 8, 4, bias=False)])
def test_replaced_convolution_runs_as_written(layer):
    encoder, rows = make_encoder(BYTE_IMAGES, False)
    encoder(rows)
    encoder.bodies[0].layers[0] = layer
    torch.testing.assert_close(encoder(rows), copy_with_hook(encoder)(rows))


@pytest.mark.parametrize(("name", "encoder_count"), [("icm", 1), ("e3b", 1), ("rnd", 2)])
def test_rollout_convolves_each_image_once_and_matches_separate_passes(name, encoder_count, convolved_rows):
    rng = np.random.default_rng(0)
    images, actions = rng.integers(256, size=(13, 4, 4, 28, 28), dtype=np.uint8), rng.integers(2, size=(12, 4))
    options = {"name": name, "update_every": 16, "batch_size": 16, "update_proportion": 1.0, "learning_rate": 1e-5}
    results = []
    for is_plain in True, False:
        bonus = make_bonus(options).bind_spaces(BYTE_IMAGES, spaces.Discrete(2))
        for module in bonus.networks.modules() if is_plain else ():
            module.register_forward_hook(lambda *_: None)
        for steps in slice(0, 4), slice(4, 8), slice(8, 12):
            convolved_rows.clear()
            results.append(bonus.compute_rewards(images[steps], actions[steps], images[1:][steps], np.zeros((4, 4))))
    np.testing.assert_allclose(results[3:], results[:3], rtol=1e-2, atol=1e-4)
    image_count = 16 if name == "rnd" else 20
    assert sum(convolved_rows) == image_count * (encoder_count + 1)  # and once more in the backward pass


def test_byte_statistics_match_numpy():
    values = np.random.default_rng(0).integers(256, size=(50, 28, 28, 4), dtype=np.uint8)
    values[:, 0] = 253
    whitening = Whitening(resolve_space_spec(BYTE_IMAGES).parts[0])
    for chunk in torch.from_numpy(values).split(21):
        whitening.update_statistics(chunk)
    np.testing.assert_allclose(whitening.mean, values.mean(0), rtol=1e-5)
    np.testing.assert_allclose(whitening.variance, values.var(0), rtol=1e-5)
