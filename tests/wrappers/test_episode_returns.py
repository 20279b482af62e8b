"""Wherever a recorder sits, it reports the task's return, or the combination raises."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from bonus_helpers import make_corridor
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, FireResetEnv, MaxAndSkipEnv, NoopResetEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from exploregym.sb3 import VecIntrinsicReward
from exploregym.wrappers import IntrinsicReward, VectorIntrinsicReward


@pytest.mark.parametrize(
    "make",
    [
        lambda: IntrinsicReward(make_corridor(), "count", 5),
        lambda: make_vec_env(lambda: IntrinsicReward(make_corridor(), "count", 5), 2),
        lambda: make_vec_env(make_corridor, 2, wrapper_class=IntrinsicReward, wrapper_kwargs={"beta": 5}),
        lambda: VecMonitor(DummyVecEnv([lambda: IntrinsicReward(make_corridor(), "count", 5)])),
        lambda: VecIntrinsicReward(DummyVecEnv([make_corridor]), "count", 5),
        lambda: VecNormalize(VecIntrinsicReward(make_vec_env(make_corridor, 2), "count", 5)),
    ],
)
def test_logs_and_evaluation_report_task_return(make):
    model = PPO("MlpPolicy", make(), n_steps=128, seed=0).learn(1)
    assert {episode["r"] for episode in model.ep_info_buffer} == {0, 1}
    assert set(evaluate_policy(model, model.get_env(), 30, False, return_episode_rewards=True)[0]) == {0, 1}


def make_cart_pole():
    """The task's return equals the episode's length."""
    return gym.make("CartPole-v1")


def make_shaped_env():
    return IntrinsicReward(make_cart_pole(), "simhash", beta=1)


class ConstantPolicy:
    def predict(self, observations, **_):
        return np.zeros(len(observations), int), None


class ReplaceInfo(gym.Wrapper):
    def step(self, action):
        *results, info = self.env.step(action)
        return *results, {**info}


SHAPED_ENVS = {
    "plain": make_shaped_env,
    "outer time limit": lambda: TimeLimit(make_shaped_env(), 4),
    "stacked": lambda: IntrinsicReward(make_shaped_env(), "simhash", beta=2),
}


def run_episode(env):
    env.reset(seed=0)
    total = 0
    while True:
        _, reward, terminated, truncated, info = env.step(0)
        total += reward
        if terminated or truncated:
            return total, info


@pytest.mark.parametrize("name", SHAPED_ENVS)
def test_single_recorders_report_task_return(name):
    monitor = Monitor(SHAPED_ENVS[name]())
    env = RecordEpisodeStatistics(monitor, stats_key="statistics")
    for _ in range(2):
        total, info = run_episode(env)
        for statistics in info["episode"], info["statistics"]:
            assert statistics["r"] == statistics["l"] < statistics["shaped_r"] == pytest.approx(total)
    assert monitor.get_episode_rewards() == list(env.return_queue) == list(env.length_queue)


@pytest.mark.filterwarnings("ignore:each worker", "ignore:The environment is already")
@pytest.mark.parametrize(
    "make_venv",
    [
        *(partial(DummyVecEnv, [make_env] * 2) for make_env in SHAPED_ENVS.values()),
        lambda: SubprocVecEnv([SHAPED_ENVS["outer time limit"]], "fork"),
        lambda: VecIntrinsicReward(DummyVecEnv([make_cart_pole] * 2), "simhash", 1),
        lambda: VecIntrinsicReward(VecIntrinsicReward(DummyVecEnv([make_shaped_env]), "simhash", 1), "simhash", 1),
    ],
)
def test_vec_monitor_file_and_evaluation_report_task_return(make_venv, tmp_path):
    env = VecMonitor(make_venv(), str(tmp_path))
    returns, lengths = evaluate_policy(ConstantPolicy(), env, 4, return_episode_rewards=True)
    env.close()
    episodes = load_results(tmp_path)
    assert returns == lengths
    assert len(episodes) >= 4
    assert (episodes["r"] == episodes["l"]).all()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrapper_count", [1, 2])
def test_vector_recorder_reports_task_return(mode, wrapper_count):
    envs = gym.vector.SyncVectorEnv([make_cart_pole] * 3, autoreset_mode=mode)
    for _ in range(wrapper_count):
        envs = VectorIntrinsicReward(envs, "simhash", beta=1)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(100, 3)):
        if statistics := envs.step(actions)[-1].get("episode"):
            np.testing.assert_array_equal(statistics["r"], statistics["l"])
    assert len(envs.return_queue) > 5
    assert envs.return_queue == envs.length_queue


def test_vector_wrapper_over_single_wrappers_reports_task_reward_of_final_step():
    envs = VectorIntrinsicReward(gym.vector.SyncVectorEnv([make_shaped_env] * 2, autoreset_mode="SameStep"), "simhash")
    envs.reset(seed=0)
    assert all((envs.step(np.zeros(2, int))[-1]["extrinsic_reward"] == 1).all() for _ in range(30))


@pytest.mark.parametrize("name", SHAPED_ENVS)
def test_evaluation_without_monitor_reports_task_return_and_training_keeps_the_bonus(name):
    env = DummyVecEnv([SHAPED_ENVS[name]])
    returns, lengths = evaluate_policy(ConstantPolicy(), env, 3, return_episode_rewards=True, warn=False)
    assert returns == lengths
    assert env.step(np.zeros(1, int))[1][0] > 1


def test_monitor_file_reports_task_return_or_raises(tmp_path):
    with pytest.raises(ValueError, match="wrapper_class=IntrinsicReward"):
        make_vec_env(make_shaped_env, monitor_dir=tmp_path / "outside").reset()
    options = {"wrapper_class": IntrinsicReward, "wrapper_kwargs": {"bonus": "simhash", "beta": 1}}
    evaluate_policy(ConstantPolicy(), make_vec_env(make_cart_pole, monitor_dir=tmp_path, **options), 2)
    episodes = load_results(tmp_path)
    assert list(episodes["r"]) == list(episodes["l"]) != []


@pytest.mark.filterwarnings("ignore:each worker", "ignore:.*Monitor")
@pytest.mark.parametrize("vector_class", [gym.vector.SyncVectorEnv, partial(gym.vector.AsyncVectorEnv, context="fork")])
def test_vector_recorder_over_single_wrappers_raises(vector_class):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(vector_class([make_shaped_env] * 2))
    with pytest.raises(ValueError, match=r"RecordEpisodeStatistics\(VectorIntrinsicReward"):
        envs.reset()
    envs.close()


@pytest.mark.filterwarnings("ignore:each worker")
def test_evaluation_of_workers_without_monitor_raises():
    env = SubprocVecEnv([make_shaped_env], "fork")
    with pytest.raises(ValueError, match="wrap each env in Monitor"):
        evaluate_policy(ConstantPolicy(), env, 1, warn=False)
    env.close()


@pytest.mark.parametrize(
    "record", [Monitor, RecordEpisodeStatistics, lambda env: VecMonitor(DummyVecEnv([lambda: env]))]
)
def test_wrapper_that_replaces_the_info_raises(record):
    with pytest.raises(ValueError, match="replaces the info dict"):
        evaluate_policy(ConstantPolicy(), record(ReplaceInfo(make_shaped_env())), 2, warn=False)


class VecReplaceInfo(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        *results, infos = self.venv.step_wait()
        return *results, [{**info} for info in infos]


class VectorReplaceInfo(gym.vector.VectorWrapper):
    step = ReplaceInfo.step


@pytest.mark.filterwarnings("ignore:each worker", "ignore:The environment is already")
@pytest.mark.parametrize(
    "make_envs",
    [
        lambda: VecMonitor(SubprocVecEnv([lambda: ReplaceInfo(make_shaped_env())] * 2, "fork")),
        lambda: VecMonitor(VecReplaceInfo(VecIntrinsicReward(DummyVecEnv([make_cart_pole] * 2), "simhash"))),
        lambda: gym.wrappers.vector.RecordEpisodeStatistics(
            VectorReplaceInfo(VectorIntrinsicReward(gym.vector.SyncVectorEnv([make_cart_pole] * 2), "simhash"))
        ),
    ],
)
def test_replaced_info_under_a_vector_recorder_raises(make_envs):
    envs = make_envs()
    envs.reset()
    with pytest.raises(ValueError, match="replaces the info dict"):
        list(map(envs.step, np.zeros((20, 2), int)))
    envs.close()


def test_evaluation_with_normalized_rewards_and_no_monitor_raises():
    env = VecNormalize(DummyVecEnv([make_shaped_env]))
    with pytest.raises(ValueError, match="norm_reward=False"):
        evaluate_policy(ConstantPolicy(), env, 1, warn=False)
    env.norm_reward = False
    returns, lengths = evaluate_policy(ConstantPolicy(), env, 2, return_episode_rewards=True, warn=False)
    assert returns == lengths


class ThreeLivesEnv(gym.Env):
    """Step t has reward t, and every tenth step loses a life. It has the interface of SB3's Atari wrappers."""

    observation_space, action_space = gym.spaces.Box(0, 30, (1,), np.int64), gym.spaces.Discrete(3)

    def __init__(self):
        self.ale = SimpleNamespace(lives=lambda: 3 - self.step_count // 10)

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "UP"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0)
        self.step_count = 0
        return np.array([0]), {}

    def step(self, action):
        self.step_count += 1
        return np.array([self.step_count]), float(self.step_count), self.step_count >= 30, False, {}


class TwoEpisodeTrial(gym.Wrapper):
    """Joins two episodes into one, with a reset inside `step`."""

    is_first_episode = True

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            self.is_first_episode = terminated = not self.is_first_episode
            observation = observation if terminated else self.env.reset()[0]
        return observation, reward, terminated, truncated, info


EPISODE_WRAPPERS = {
    "noop": partial(NoopResetEnv, noop_max=3),
    "fire": FireResetEnv,
    "life": EpisodicLifeEnv,
    "atari": lambda env: FireResetEnv(EpisodicLifeEnv(MaxAndSkipEnv(NoopResetEnv(env, 3), 2))),
    "trial": TwoEpisodeTrial,
}
RECORDED_ENVS = {
    "outer Monitor": lambda env, wrap: DummyVecEnv([lambda: Monitor(wrap(env))]),
    "outer statistics": lambda env, wrap: DummyVecEnv([lambda: RecordEpisodeStatistics(wrap(env))]),
    "inner Monitor": lambda env, wrap: DummyVecEnv([lambda: wrap(Monitor(env))]),
    "both": lambda env, wrap: VecMonitor(DummyVecEnv([lambda: wrap(Monitor(env))])),
    "VecMonitor": lambda env, wrap: VecMonitor(DummyVecEnv([lambda: wrap(env)])),
}


def collect_episodes(envs):
    envs.reset()
    infos = [envs.step(np.zeros(1, int))[3][0] for _ in range(130)]
    envs.close()
    episodes = [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info]
    assert len(episodes) >= 2
    return episodes


@pytest.mark.filterwarnings("ignore:The environment is already")
@pytest.mark.parametrize("wrapper", EPISODE_WRAPPERS)
@pytest.mark.parametrize("recorder", RECORDED_ENVS)
def test_recorded_episodes_match_those_without_a_bonus(recorder, wrapper):
    record, wrap = RECORDED_ENVS[recorder], EPISODE_WRAPPERS[wrapper]
    expected = collect_episodes(record(ThreeLivesEnv(), wrap))
    shaped = IntrinsicReward(ThreeLivesEnv(), "count", 1, task_weight=0.5)
    assert collect_episodes(record(shaped, wrap)) == expected
    assert collect_episodes(record(IntrinsicReward(shaped, "count", 1), wrap)) == expected


@pytest.mark.filterwarnings("ignore:each worker", "ignore:The environment is already")
def test_vec_monitor_reports_lives_in_workers_and_over_the_vec_wrapper():
    wrap = EPISODE_WRAPPERS["atari"]
    expected = collect_episodes(VecMonitor(DummyVecEnv([lambda: wrap(ThreeLivesEnv())])))
    workers = SubprocVecEnv([lambda: wrap(IntrinsicReward(ThreeLivesEnv(), "count", 1))], "fork")
    assert collect_episodes(VecMonitor(workers)) == expected
    shaped = VecIntrinsicReward(DummyVecEnv([lambda: wrap(Monitor(ThreeLivesEnv()))]), "count", 1)
    assert collect_episodes(VecMonitor(shaped)) == expected


def test_reward_wrapper_outside_the_bonus_changes_only_the_shaped_return():
    total, info = run_episode(Monitor(TransformReward(make_shaped_env(), lambda reward: 10 * reward)))
    assert info["episode"]["r"] == info["episode"]["l"]
    assert info["episode"]["shaped_r"] == pytest.approx(total)
