"""`VectorIntrinsicReward` on envs that return tensors, against the same envs with arrays."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from bonus_helpers import RandomEnv, make_corridor, make_fast_bonus, record_loop
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import NumpyToTorch
from simulated_device import DEVICE, simulate_device

from exploregym._utils.tensors import to_numpy
from exploregym.bonuses import StateCount
from exploregym.wrappers import IntrinsicReward, VectorIntrinsicReward

IMAGE_SPACE = spaces.Box(0, 255, (44, 44, 4), np.uint8)


class BatchedTensorEnv(gym.Env):
    """Has Isaac Lab's interface: it resets in the same step, and overwrites the tensors that it has returned."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, envs, final_key, device="cpu"):
        self.envs, self.num_envs, self.final_key, self.device = envs, envs.num_envs, final_key, device
        self.single_observation_space = spaces.Dict(policy=envs.single_observation_space)
        self.single_action_space, self.extras = envs.single_action_space, {}

    def reset(self, *, seed=None, options=None):
        self.buffer = torch.tensor(self.envs.reset(seed=seed)[0]).to(self.device)
        return {"policy": self.buffer}, self.extras

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = self.envs.step(to_numpy(actions))
        self.buffer.copy_(torch.tensor(observations))
        if self.final_key and "final_obs" in infos:
            finals = [np.zeros_like(observations[0]) if final is None else final for final in infos["final_obs"]]
            self.extras[self.final_key] = {"policy": torch.tensor(np.stack(finals)).to(self.device)}
        results = (torch.tensor(array).to(self.device) for array in (rewards.astype(np.float32), terminated, truncated))
        return {"policy": self.buffer}, *results, self.extras


def make_envs(mode, make_env=make_corridor):
    return SyncVectorEnv([make_env] * 3, autoreset_mode=mode)


def replay_actions(env, buffers, device="cpu"):
    """Return the rewards and the bonuses, after checking that they are tensors on `device`."""
    env.reset(seed=0)
    results = []
    for actions in buffers["actions"]:
        _, rewards, _, _, infos = env.step(torch.tensor(actions).to(device))
        results.append(torch.stack([rewards, infos["intrinsic_reward"]]))
        assert rewards.device == infos["extrinsic_reward"].device == torch.device(device)
    return to_numpy(torch.stack(results, 1))


@pytest.mark.parametrize("name", ["count", "icm", "diayn"])
@pytest.mark.parametrize("is_inside", [True, False])
def test_numpy_to_torch_on_either_side(name, is_inside):
    buffers = record_loop(VectorIntrinsicReward(make_envs(AutoresetMode.NEXT_STEP), make_fast_bonus(name)), 14)
    env = make_envs(AutoresetMode.NEXT_STEP)
    env = VectorIntrinsicReward(NumpyToTorch(env) if is_inside else env, make_fast_bonus(name))
    with torch.inference_mode():
        results = replay_actions(env if is_inside else NumpyToTorch(env), buffers)
    np.testing.assert_allclose(results, [buffers["rewards"], buffers["bonuses"]])


def test_numpy_to_torch_outside_single_wrapper():
    env = gym.wrappers.NumpyToTorch(IntrinsicReward(make_corridor(), "count", beta=1))
    env.reset(seed=0)
    assert env.step(torch.tensor(1))[4]["intrinsic_reward"] == 1


@pytest.mark.parametrize(("name", "final_key"), [("ride", "final_obs"), ("diayn", "final_observation")])
def test_batched_env_keeps_images_on_device(name, final_key):
    make_env = partial(RandomEnv, IMAGE_SPACE, spaces.Discrete(2))
    buffers = record_loop(
        VectorIntrinsicReward(make_envs(AutoresetMode.SAME_STEP, make_env), make_fast_bonus(name), 1), 6
    )
    assert buffers["episode_starts"].any()
    env = BatchedTensorEnv(make_envs(AutoresetMode.SAME_STEP, make_env), final_key, DEVICE)
    env = VectorIntrinsicReward(gym.Wrapper(env), make_fast_bonus(name), 1)
    with simulate_device() as device:
        results = replay_actions(env, buffers, DEVICE)
    np.testing.assert_allclose(results, [buffers["rewards"], buffers["bonuses"]], atol=1e-3)
    assert device.bytes_to_host < 0.25 * buffers["actions"].size * np.prod(IMAGE_SPACE.shape)


@pytest.mark.parametrize("beta", [0.5, None])
def test_last_step_without_final_observation_gets_only_the_task_reward(beta):
    bonus = StateCount(episodic=True)
    buffers = record_loop(VectorIntrinsicReward(make_envs(AutoresetMode.SAME_STEP), bonus), 60)
    env = BatchedTensorEnv(make_envs(AutoresetMode.SAME_STEP), None)
    rewards, bonuses = replay_actions(VectorIntrinsicReward(env, StateCount(episodic=True), beta, 2), buffers)[:, :-1]
    dones, task_rewards = buffers["episode_starts"][1:], buffers["task_rewards"][:-1]
    assert task_rewards[dones].any()
    np.testing.assert_allclose(bonuses, buffers["bonuses"][:-1] * ~dones, rtol=1e-6)
    np.testing.assert_array_equal(rewards[dones], 2 * task_rewards[dones])


def test_single_env_is_refused():
    with pytest.raises(ValueError, match="use IntrinsicReward for one env"):
        VectorIntrinsicReward(make_corridor())
