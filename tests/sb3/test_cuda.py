"""The policy and the learned bonuses on a GPU, against the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from bonus_helpers import METHODS, WRAPPER_METHODS, RandomEnv, make_fast_bonus, record_loop, select_arguments
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import NumpyToTorch
from stable_baselines3 import PPO

from exploregym._utils.hashing import hash_rows
from exploregym.baselines.ppo import configure, evaluate, train
from exploregym.bonuses import load_bonus
from exploregym.data.device_rows import DeviceRows
from exploregym.sb3 import IntrinsicRewardCallback, MiniGridPolicy, VecIntrinsicReward, VecSkills, make_minigrid
from exploregym.wrappers import VectorIntrinsicReward

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ENV_ID = "MiniGrid-DoorKey-5x5-v0"
NETWORK_BONUSES = [name for name in METHODS if name not in ("count", "novelty", "entropy")]


@pytest.mark.parametrize("observation", ["grid", "rgb"])
@pytest.mark.parametrize("embed_cells", [False, True])
def test_policy_outputs_match_cpu(observation, embed_cells):
    env = make_minigrid(ENV_ID, 16, seed=0, observation=observation)
    policy = PPO(MiniGridPolicy, env, policy_kwargs={"embed_cells": embed_cells}, seed=0, device="cpu").policy
    views, results = env.reset(), []
    for device in ("cpu", "cuda"):
        tensors = policy.to(device).obs_to_tensor(views)[0], torch.arange(16, device=device) % 7
        results.append([result.cpu() for result in policy.evaluate_actions(*tensors)])
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-2)  # cuDNN may round to TF32


@pytest.mark.parametrize("name", [name for name in NETWORK_BONUSES if name != "simhash"])
def test_bonus_values_match_cpu(name):
    results = []
    for device in ("cpu", "cuda"):
        env = VecIntrinsicReward(make_minigrid(ENV_ID, 4), make_fast_bonus(name), beta=1)
        env.bonus.to(device)
        env.seed(0)
        env.reset()
        results.append([env.step(actions)[1] for actions in np.random.default_rng(0).integers(3, size=(4, 4))])
    np.testing.assert_allclose(*results, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("name", NETWORK_BONUSES)
def test_bonus_moves_to_model_device_and_loads_on_cpu(name, tmp_path):
    bonus, env = make_fast_bonus(name), make_minigrid(ENV_ID, 4)
    model = PPO(MiniGridPolicy, VecSkills(env, 3) if bonus.skills else env, n_steps=16, device="cuda")
    model.learn(128, IntrinsicRewardCallback(bonus))
    assert all(parameter.is_cuda for parameter in bonus.networks.parameters())
    bonus.save(tmp_path / "bonus")
    torch.testing.assert_close(
        load_bonus(tmp_path / "bonus").networks.state_dict(), bonus.networks.state_dict(), check_device=False
    )


def make_image_envs():
    return SyncVectorEnv([partial(RandomEnv, spaces.Box(0, 255, (4, 44, 44), np.uint8), spaces.Discrete(3))] * 4)


def test_row_hashes_match_cpu():
    rows = np.random.default_rng(0).integers(256, size=(50, 1001), dtype=np.uint8)
    np.testing.assert_array_equal(hash_rows(DeviceRows(torch.tensor(rows).cuda())), hash_rows(rows))


@pytest.mark.parametrize("name", WRAPPER_METHODS)
def test_compute_rewards_on_gpu_matches_cpu(name, tmp_path):
    env = VectorIntrinsicReward(make_image_envs(), make_fast_bonus(name))
    buffers, bonus = record_loop(env, 5), make_fast_bonus(name).bind_env(env)
    rewards = bonus.compute_rewards(*select_arguments(buffers, lambda leaf: torch.tensor(leaf).float().cuda()))
    assert rewards.is_cuda
    assert name not in NETWORK_BONUSES or all(parameter.is_cuda for parameter in bonus.networks.parameters())
    np.testing.assert_allclose(rewards[:2].cpu(), buffers["bonuses"][:2], atol=0.05, rtol=0.05)  # before any update
    bonus.save(tmp_path / "bonus")


@pytest.mark.parametrize("name", ["count", "ride", "diayn"])
def test_vector_wrapper_returns_gpu_tensors(name):
    buffers = record_loop(VectorIntrinsicReward(make_image_envs(), make_fast_bonus(name), 1), 2)
    env = VectorIntrinsicReward(NumpyToTorch(make_image_envs(), "cuda"), make_fast_bonus(name), 1)
    env.reset(seed=0)
    rewards = torch.stack([env.step(torch.tensor(actions).cuda())[1] for actions in buffers["actions"]])
    assert rewards.is_cuda
    np.testing.assert_allclose(rewards.cpu(), buffers["rewards"], atol=0.05, rtol=0.05)


@pytest.mark.parametrize(
    ("env_id", "algo"), [("MountainCar-v0", "ppo"), ("MountainCar-v0", "dqn"), ("Pendulum-v1", "sac")]
)
def test_automatic_weight_and_intrinsic_critic_train_and_resume(env_id, algo, tmp_path):
    for frames in 2048, 4096:
        model = train(configure(env_id, "rnd", frames=frames, algo=algo), tmp_path, device="cuda", resume=True)
    assert (model.num_timesteps, model.device.type) == (4096, "cuda")


def test_train_selects_gpu_for_pixels(tmp_path):
    assert train(configure(ENV_ID, "icm", observation="rgb", frames=4096), tmp_path).device.type == "cuda"
    assert len(evaluate(tmp_path, 2).returns) == 2


@pytest.mark.parametrize(
    ("observation", "recipe"), [("grid", "recommended"), ("rgb", "recommended"), ("rgb", "thesis")]
)
def test_same_seed_reproduces_run(observation, recipe, tmp_path):
    config = configure(ENV_ID, "icm", recipe, observation, frames=4096)
    runs = [train(config, tmp_path / name, device="cuda").policy.parameters_to_vector() for name in "ab"]
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_run_resumes_on_either_device(first, second, tmp_path):
    train(configure(ENV_ID, "rnd", frames=4096), tmp_path, device=first)
    model = train(configure(ENV_ID, "rnd", frames=8192), tmp_path, device=second, resume=True)
    assert (model.num_timesteps, model.device.type, model._n_updates) == (8192, second, 16)
