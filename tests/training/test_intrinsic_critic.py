import gymnasium as gym
import numpy as np
import torch

from exploregym.data import resolve_space_spec
from exploregym.training.intrinsic_critic import IntrinsicCritic

CODEC = resolve_space_spec(gym.spaces.Discrete(2))


def test_advantages_approach_those_of_the_exact_values():
    """The next state is a coin toss and state 1 earns 5 on leaving, so the advantage is 0.9 * 5 * (s' - 1/2)."""
    rng, critic, global_state = np.random.default_rng(0), IntrinsicCritic(CODEC, 0.9), torch.get_rng_state()
    for _ in range(60):
        states = rng.integers(2, size=(129, 8))
        advantages = critic.compute_advantages(CODEC.pack(states.ravel(), states.size), 5.0 * states[:-1] + 100, 0)
    np.testing.assert_allclose(advantages, 4.5 * (states[1:] - 0.5), atol=0.4)
    assert torch.equal(torch.get_rng_state(), global_state)
