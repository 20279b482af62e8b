import subprocess
import sys
import warnings
from importlib.resources import files

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from scipy.stats import chisquare
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_env_sb3
from stable_baselines3.common.env_util import make_vec_env

from exploregym.kernels.rkhs import make_cartesian_product

ENV_IDS = [f"KernelMDP{name}-v0" for name in ["", "-SE", "-Matern25", "-Matern15", "-Steered"]]
SMALL = {"n_states": 6, "n_actions": 4, "horizon": 3}


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_both_env_checkers_pass(env_id):
    env = gym.make(env_id).unwrapped
    assert (env.mdp.transitions.shape, env.mdp.horizon) == ((100, 100, 100), 10)
    with warnings.catch_warnings(action="error", category=UserWarning):
        check_env(env, skip_render_check=env_id != ENV_IDS[0])
        check_env_sb3(env)


def test_make_does_not_import_slow_libraries():
    script = (
        "import sys, gymnasium; gymnasium.make('exploregym:KernelMDP-SE-v0', n_states=5).reset();"
        "assert not {'torch', 'numba', 'sklearn', 'scipy'} & set(sys.modules);"
        "import exploregym.baselines.reward_free; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def run_episode(env, seed):
    return [env.reset(seed=seed)[0].tolist()] + [env.step(action)[0].tolist() for action in range(10)]


def test_reset_seed_does_not_change_mdp():
    env, other_env = gym.make("KernelMDP-SE-v0"), gym.make("KernelMDP-SE-v0")
    assert run_episode(env, 1) == run_episode(other_env, 1) != run_episode(env, 2)
    assert env.unwrapped.mdp is other_env.unwrapped.mdp


def test_generative_model_does_not_advance_env_rng():
    env = gym.make("KernelMDP-SE-v0")
    expected = run_episode(env, 0)
    env.reset(seed=0)
    env.unwrapped.mdp.generative_model(0).sample(np.arange(100), 0)
    assert env.step(0)[0].tolist() == expected[1]


def generate_single_steps(**kwargs):
    env = gym.make("KernelMDP-v0", **kwargs)
    env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(6000, 3)):
        observation, _ = env.reset()
        for action in actions:
            next_observation, reward, terminated, truncated, _ = env.step(action)
            yield *observation, action, *next_observation, reward, terminated, truncated
            observation = next_observation


def generate_vector_steps(**kwargs):
    envs = gym.make_vec("KernelMDP-v0", 6000, **kwargs)
    observations, _ = envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(3, 6000)):
        next_observation, *outcome, _ = envs.step(actions)
        yield from zip(*observations.T, actions, *next_observation.T, *outcome, strict=True)
        observations = next_observation


@pytest.mark.parametrize("generate_steps", [generate_single_steps, generate_vector_steps])
@pytest.mark.parametrize("stationary", [True, False])
def test_steps_match_mdp_distribution(generate_steps, stationary):
    kwargs = SMALL | {"stationary": stationary}
    mdp = gym.make("KernelMDP-v0", **kwargs).unwrapped.mdp
    h, s, a, next_h, next_s, rewards, terminated, truncated = map(np.array, zip(*generate_steps(**kwargs), strict=True))
    np.testing.assert_array_equal(next_h, h + 1)
    np.testing.assert_array_equal(rewards, np.broadcast_to(mdp.rewards, (3, 6, 4))[h, s, a])
    np.testing.assert_array_equal(terminated, h == 2)
    assert not truncated.any()
    assert chisquare(np.bincount(s[h == 0])).pvalue > 0.01

    counts = np.zeros((3, 6, 4, 6))
    np.add.at(counts, (h, s, a, next_s), 1)
    expected = counts.sum(axis=-1, keepdims=True) * mdp.transitions
    possible = expected > 0
    assert not counts[~possible].any()
    assert chisquare(counts[possible], expected[possible], ddof=3 * 6 * 4 - 1).pvalue > 0.01


@pytest.mark.parametrize("generate_steps", [generate_single_steps, generate_vector_steps])
def test_hidden_rewards_are_zero(generate_steps):
    assert {row[5] for row in generate_steps(hide_reward=True, **SMALL)} == {0}


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_vector_env_matches_sync_vector_env(mode):
    rng = np.random.default_rng(0)
    kwargs = {"rewards": rng.random((5, 3)), "transitions": np.eye(5)[rng.integers(5, size=(5, 3))]}
    kwargs |= {"horizon": 2, "initial_state": 1}
    native = gym.make_vec("KernelMDP-v0", 4, autoreset_mode=mode, **kwargs)
    reference = gym.make_vec("KernelMDP-v0", 4, "sync", vector_kwargs={"autoreset_mode": mode}, **kwargs)
    assert (native.observation_space, native.action_space) == (reference.observation_space, reference.action_space)
    np.testing.assert_equal(native.reset(seed=0), reference.reset(seed=0))
    for actions in rng.integers(3, size=(2 if mode == AutoresetMode.DISABLED else 7, 4)):
        actual, expected = native.step(actions), reference.step(actions)
        np.testing.assert_equal(actual[:4], expected[:4])
        assert actual[4].keys() == expected[4].keys()
        np.testing.assert_equal(list(actual[4].get("final_obs", [])), list(expected[4].get("final_obs", [])))


def test_invalid_step_raises_and_preserves_state():
    env = gym.make("KernelMDP-v0", **SMALL).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset(seed=0)
    for action, message in [(4, "action 4 is out"), (-1, "action -1 is out"), (0.5, "integer"), ([0, 1], "one action")]:
        with pytest.raises(ValueError, match=message):
            env.step(action)
    assert [env.step(action)[0][0] for action in (0, np.array(1), np.uint8(3))] == [1, 2, 3]
    with pytest.raises(gym.error.ResetNeeded, match="ended after 3 steps"):
        env.step(0)


def test_invalid_vector_step_raises():
    envs = gym.make_vec("KernelMDP-v0", 2, autoreset_mode=AutoresetMode.DISABLED, **SMALL | {"horizon": 1})
    envs.reset()
    with pytest.raises(ValueError, match="action -1 is out of range"):
        envs.step([0, -1])
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        envs.step([0])
    envs.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    with pytest.raises(ValueError, match="memory limit"):
        gym.make_vec("KernelMDP-v0", 10**10, **SMALL)


def test_render_shows_reward_unless_hidden():
    def render_frame(**kwargs):
        env = gym.make("KernelMDP-v0", render_mode="rgb_array", **SMALL, **kwargs)
        env.reset(seed=0)
        return env.render()

    assert not np.array_equal(render_frame(), render_frame(reward_seed=1))
    np.testing.assert_array_equal(render_frame(hide_reward=True), render_frame(hide_reward=True, reward_seed=1))


def test_ppo_learns_with_zoo_config():
    config = yaml.safe_load((files("exploregym.zoo_configs") / "kernel_mdp.yml").read_text())
    assert set(config) == set(ENV_IDS)
    kwargs = config["KernelMDP-Steered-v0"]
    del kwargs["n_timesteps"]
    envs = make_vec_env(lambda: gym.make("KernelMDP-Steered-v0", n_states=10, n_actions=10), kwargs.pop("n_envs"))
    model = PPO(env=envs, seed=0, **kwargs).learn(15_000)
    actions = model.predict(make_cartesian_product(range(10), range(10)), deterministic=True)[0].reshape(10, 10)
    mdp = envs.envs[0].unwrapped.mdp
    assert mdp.gap(actions) < mdp.gap(mdp.myopic_actions()) / 3
