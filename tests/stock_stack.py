"""The thesis's network as ordinary torch layers, for SB3. Tests compare with it, and benchmarks time it."""

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class PlainCnn(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        cnn = nn.Sequential(
            *(nn.Conv2d(3, 16, 2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 2), nn.ReLU(), nn.Conv2d(32, 64, 2), nn.ReLU(), nn.Flatten()),
        )
        super().__init__(observation_space, cnn(torch.zeros(1, *observation_space.shape)).shape[1])
        self.cnn = cnn

    def forward(self, observations):
        return self.cnn(observations)


PLAIN_POLICY = {"features_extractor_class": PlainCnn, "net_arch": [64], "normalize_images": False}


def get_ppo_options(config):
    """Return a run's numeric hyperparameters, as plain `PPO` takes them."""
    numbers = {name: value for name, value in config.hyperparams.items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if name not in ("n_envs", "n_timesteps")}
