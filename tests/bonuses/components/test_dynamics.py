"""Features that an inverse model trains stay alive, and predict the action."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from exploregym.bonuses import make_bonus
from exploregym.sb3 import make_minigrid

ACTION_COUNT = 3  # left, right and forward


@pytest.fixture(scope="module")
def random_walk():
    env = make_minigrid("MiniGrid-DoorKey-8x8-v0", 16, 0)
    actions = np.random.default_rng(0).integers(ACTION_COUNT, size=(480, 16))
    return np.array([env.reset(), *(env.step(step)[0] for step in actions)]), actions


@pytest.mark.parametrize("is_flattened", [False, True])
@pytest.mark.parametrize("name", ["icm", "e3b"])
def test_features_stay_alive_and_inverse_loss_beats_chance(name, is_flattened, random_walk):
    views, actions = random_walk
    views = views.reshape(*views.shape[:2], -1) if is_flattened else views
    bonus = make_bonus({"name": name, "update_every": 128, "batch_size": 128, "epochs": 2})
    bonus.bind_spaces(spaces.Box(0, 255, views.shape[2:], np.uint8), spaces.Discrete(ACTION_COUNT))
    bonus.compute_rewards(views[:-1], actions, views[1:], np.zeros(actions.shape, bool))
    with torch.no_grad():
        features = bonus.networks["features"](torch.from_numpy(views[-50:].reshape(800, -1)))
    assert (features.std(0) > 1e-3).all()
    assert bonus.diagnostics["inverse_loss" if name == "icm" else "loss"] < 0.85 * np.log(ACTION_COUNT)
