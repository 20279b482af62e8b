"""Runs of every algorithm: their checkpoints, logs and evaluation."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from exploregym.baselines.ppo import Run, configure, evaluate, train
from exploregym.baselines.ppo.envs import make_env
from exploregym.baselines.ppo.evaluation import run_episodes
from exploregym.zoo_configs.algorithms import ALGORITHMS

ON_POLICY = {"n_envs": 2, "n_steps": 16}
SMALL_PPO = ON_POLICY | {"batch_size": 32, "n_epochs": 1}
OFF_POLICY = {"n_envs": 2, "train_freq": 16, "gradient_steps": 1, "learning_starts": 0, "batch_size": 8}
SHORT_EPISODES = {"env_kwargs.max_episode_steps": 7}
SETTINGS = {
    "ppo": SMALL_PPO,
    "a2c": ON_POLICY,
    "trpo": ON_POLICY | {"batch_size": 32, "n_critic_updates": 1, "cg_max_steps": 2},
    "recurrentppo": SMALL_PPO,
    "ars": {"n_delta": 2, "n_top": 2, "env_kwargs.max_episode_steps": 8},
}


class RecordStart(BaseCallback):
    """Records what `function` returns for the model when training starts."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_training_start(self):
        self.value = pickle.loads(pickle.dumps(self.function(self.model)))

    def _on_step(self):
        return True


def get_state(model):
    state = {"weights": model.policy.parameters_to_vector(), "frames": model.num_timesteps}
    state["observation_mean"] = model.get_vec_normalize_env().obs_rms.mean.round(0)  # a reset updates it
    state["return_variance"] = model.get_vec_normalize_env().ret_rms.var
    if buffer := getattr(model, "replay_buffer", None):
        state["replay"] = [array[: buffer.pos] for array in (buffer.observations, buffer.actions, buffer.rewards)]
    return state | {"search_weights": np.asarray(getattr(model, "weights", []))}


def test_table_has_every_algorithm():
    classes = [value for package in (stable_baselines3, sb3_contrib) for value in vars(package).values()]
    titles = {cls.__name__ for cls in classes if isinstance(cls, type) and hasattr(cls, "learn")}
    assert {algorithm.title for algorithm in ALGORITHMS.values()} == titles


@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if name != "maskableppo"])
def test_run_resumes_with_its_state_and_evaluates(tmp_path, algo):
    env_id = "MountainCar-v0" if "dqn" in algo else "Pendulum-v1"
    settings = SHORT_EPISODES | SETTINGS.get(algo, OFF_POLICY) | {"normalize": True, "learning_rate": "lin_0.004"}
    config = configure(env_id, None if algo == "ars" else "simhash", frames=64, settings=settings, algo=algo)
    assert pickle.loads(pickle.dumps(config)) == config
    expected = get_state(train(config, tmp_path))
    assert Run(tmp_path).read_config().hyperparams == config.hyperparams

    start = RecordStart(get_state)
    model = train(config.model_copy(update={"frames": 128}), tmp_path, resume=True, callbacks=[start])
    np.testing.assert_equal(start.value, expected)
    progress = Run(tmp_path).progress()
    assert progress["frames"].tolist() == [32, 64, 96, 128]
    assert progress["rollout/ep_rew_mean"].notna().all()
    assert ("intrinsic/mean" in progress) == (algo != "ars")
    # ARS sets its rate before the episodes of an update, and the others after their rollout.
    assert model.logger.name_to_value.get("train/learning_rate") == pytest.approx(0.001 * (algo == "ars"))

    plain_class = getattr(stable_baselines3, title := ALGORITHMS[algo].title, None) or getattr(sb3_contrib, title)
    plain_model = plain_class.load(tmp_path / "model.zip")
    np.testing.assert_array_equal(plain_model.policy.parameters_to_vector(), model.policy.parameters_to_vector())
    np.testing.assert_array_equal(evaluate(tmp_path, 3).returns, evaluate(tmp_path, 3).returns)


class ActionAsReward(gym.Env):
    """An episode of one step from the observation 100 or 102, whose reward is the action."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Box(-5, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.choice([100, 102])]), {}

    def step(self, action):
        return np.float32([101]), float(action[0]), True, False, {}


def register(monkeypatch, env_class, **options):
    monkeypatch.setitem(gym.registry, "Test-v0", EnvSpec("Test-v0", env_class, **options))
    return "Test-v0"


def test_evaluation_uses_frozen_statistics_and_raw_rewards(tmp_path, monkeypatch):
    settings = SMALL_PPO | {"normalize": True, "use_sde": False}
    model = train(configure(register(monkeypatch, ActionAsReward), "none", frames=64, settings=settings), tmp_path)
    normalizer = VecNormalize.load(tmp_path / "vecnormalize.pkl", DummyVecEnv([ActionAsReward]))
    expected, _ = model.predict(normalizer.normalize_obs(np.float32([[100], [102]])), deterministic=True)
    returns = evaluate(tmp_path, 100, deterministic=True).returns
    np.testing.assert_allclose(np.unique(returns), np.sort(expected.ravel()), atol=1e-6)

    (tmp_path / "vecnormalize.pkl").write_bytes(b"")
    with pytest.raises(ValueError, match=r"vecnormalize\.pkl is corrupt"):
        evaluate(tmp_path)


def test_evaluation_resamples_state_dependent_noise(tmp_path, monkeypatch):
    settings = SMALL_PPO | {"use_sde": True, "policy_kwargs.log_std_init": -2, "normalize": True}
    train(configure(register(monkeypatch, ActionAsReward), "none", frames=32, settings=settings), tmp_path)
    assert len(np.unique(evaluate(tmp_path, 20).returns)) == 20  # one noise matrix would give two values


def test_maskable_ppo_never_takes_masked_action(tmp_path):
    settings = SMALL_PPO | {"env_kwargs.max_episode_steps": 30}
    train(configure("Taxi-v4", "none", frames=64, settings=settings, algo="maskableppo"), tmp_path)
    # An invalid pick-up or drop-off costs 10, and any other step 1.
    assert Run(tmp_path).progress()["rollout/ep_rew_mean"].iloc[-1] >= -30
    assert evaluate(tmp_path, 10).returns.min() >= -30


def test_recurrent_state_is_carried_within_episodes_and_reset_between_them(tmp_path):
    config = configure("Pendulum-v1", "none", frames=32, settings=SMALL_PPO | SHORT_EPISODES, algo="recurrentppo")
    model, env = train(config.model_copy(update={"normalize": False}), tmp_path), gym.make("Pendulum-v1")
    with torch.no_grad():
        model.policy.action_net.weight *= 100
    expected = []
    for seed in 0, None:
        observation, state, rewards = env.reset(seed=seed)[0], None, []
        for _ in range(7):
            action, state = model.predict(observation, state, deterministic=True)
            observation, reward, *_ = env.step(action)
            rewards.append(reward)
        expected.append(sum(rewards))
    envs = make_env(config.model_copy(update={"normalize": False}), 1)
    envs.seed(0)
    np.testing.assert_allclose(run_episodes(model, config, envs, 2, deterministic=True).returns, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_hindsight_replay_resumes_and_takes_no_bonus(tmp_path, monkeypatch):
    env_id = register(monkeypatch, BitFlippingEnv, kwargs={"n_bits": 3})
    settings = OFF_POLICY | {"replay_buffer_class": "stable_baselines3.HerReplayBuffer", "buffer_size": 1000}
    with pytest.raises(ValueError, match=r"HerReplayBuffer .* takes no bonus.*: use dqn"):
        configure(env_id, "count", settings=settings, algo="dqn")
    train(configure(env_id, frames=32, settings=settings, algo="dqn"), tmp_path)
    model = train(configure(env_id, frames=64, settings=settings, algo="dqn"), tmp_path, resume=True)
    assert isinstance(model.replay_buffer, stable_baselines3.HerReplayBuffer)
    assert model.replay_buffer.ep_length[:28].all()
    assert len(evaluate(tmp_path, 4).successes) == 4
