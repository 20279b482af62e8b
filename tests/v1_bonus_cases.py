"""The cases in fixtures/v1/bonus, in terms of the documented API alone, so that commit 30bba5a runs them too.

With that commit on PYTHONPATH, `python tests/v1_bonus_cases.py DIRECTORY` wrote the fixtures. For each case it trains
the bonus, rounds its weights and Adam moments to two mantissa bits so that they compress, and saves it between two
updates. It then records the bonuses that a loaded copy gives on a second stream of seeded layouts and actions.
"""

import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, RGBImgPartialObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch import nn

from exploregym.bonuses import make_bonus
from exploregym.sb3 import ExplorationMetrics, IntrinsicRewardCallback, VecIntrinsicReward
from exploregym.wrappers import IntrinsicReward

STEP_COUNT = 44
FREQUENT_UPDATES = {"update_every": 16, "batch_size": 8}


class ScriptedActions(gym.Wrapper):
    """Ignores the agent, so that the stream depends on the seed alone."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        return self.env.step(self.rng.integers(3))


def make_view(view_size=7, wrapper=lambda env: env):
    return ScriptedActions(ImgObsWrapper(wrapper(gym.make("MiniGrid-DoorKey-8x8-v0", agent_view_size=view_size))))


def make_shifted_lake():
    space = gym.spaces.Discrete(16, start=-5)
    return gym.wrappers.TransformObservation(gym.make("FrozenLake-v1"), lambda state: state - 5, space)


def run_wrapper(make_env, bonus, seed):
    env = IntrinsicReward(make_env(), bonus)
    env.reset(seed=seed)
    bonuses = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=STEP_COUNT).tolist():
        *_, terminated, truncated, info = env.step(action)
        bonuses.append(info["intrinsic_reward"])
        if terminated or truncated:
            env.reset()
    return np.array(bonuses)


def run_frame_stack(make_env, bonus, seed):
    env = VecIntrinsicReward(VecFrameStack(DummyVecEnv([make_env] * 2), 3), bonus, beta=1, task_weight=0)
    env.seed(seed)
    env.reset()
    return np.array([env.step(np.zeros(2, int))[1] for _ in range(STEP_COUNT)])


def learn_rollout(make_env, callback, seed):
    model = PPO(
        "MlpPolicy", DummyVecEnv([make_env] * 2), n_steps=STEP_COUNT, batch_size=STEP_COUNT, n_epochs=1, seed=seed
    )
    return model.learn(1, callback).rollout_buffer.rewards


def run_callback(make_env, bonus, seed):
    return learn_rollout(make_env, IntrinsicRewardCallback(bonus, beta=1, task_weight=0), seed)


def make_user_encoder():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 1, 3, 3), nn.Flatten())


lake, cart_pole = partial(gym.make, "FrozenLake-v1"), partial(gym.make, "CartPole-v1")
HASH_AND_COUNT = {"name": "sum", "bonuses": [{"name": "simhash", "bits": 32}, "count"], "weights": [1, 0.3]}
VIEWS = {
    "view_3": partial(make_view, 3),
    "view_5": partial(make_view, 5),
    "view_7": make_view,
    "view_9": partial(make_view, 9),
    "full_map": partial(make_view, wrapper=FullyObsWrapper),
    "rgb_24": partial(make_view, 3, RGBImgPartialObsWrapper),
    "rgb_56": partial(make_view, 7, RGBImgPartialObsWrapper),
    "frame_axis": lambda: gym.wrappers.FrameStackObservation(make_view(), 2),
}
# Each case is the integration, the env and the spec of the bonus.
CASES = {
    "none": (run_wrapper, lake, {"name": "none"}),
    "count": (run_wrapper, lake, {"name": "count", "normalize": True}),
    "simhash": (run_wrapper, cart_pole, {"name": "simhash"}),
    "entropy": (run_callback, cart_pole, {"name": "entropy", "normalize": True}),
    "diayn": (run_wrapper, make_view, {"name": "diayn", "skills": 3, **FREQUENT_UPDATES}),
    "rnd": (run_wrapper, make_view, {"name": "rnd", **FREQUENT_UPDATES}),
    "e3b": (run_wrapper, cart_pole, {"name": "e3b", **FREQUENT_UPDATES}),
    **{name: (run_wrapper, lake, {"name": name, **FREQUENT_UPDATES}) for name in ("icm", "noveld", "ride")},
    **{
        name: (run_wrapper, lake, {"name": name, "capacity": 20, **FREQUENT_UPDATES})
        for name in ("pseudocounts", "ngu")
    },
    "re3": (run_wrapper, cart_pole, {"name": "re3", "update_every": 16}),
    "disagreement": (run_wrapper, lake, {"name": "disagreement", "members": 2, **FREQUENT_UPDATES}),
    "encounters": (run_wrapper, make_view, {"name": "encounters", "normalize": True}),
    "sum": (run_wrapper, lake, HASH_AND_COUNT),
    "product": (run_wrapper, lake, {"name": "product", "bonuses": ["count", {"name": "count", "episodic": True}]}),
    "encounters_view_9": (run_wrapper, VIEWS["view_9"], {"name": "encounters"}),
    "encounters_rgb": (run_callback, VIEWS["rgb_56"], {"name": "encounters"}),
    "rnd_view_5": (run_callback, VIEWS["view_5"], {"name": "rnd", **FREQUENT_UPDATES}),
    "thesis_view_9": (run_wrapper, VIEWS["view_9"], {"name": "simhash", "encoder": "thesis"}),
    "user_encoder": (run_wrapper, VIEWS["view_9"], {"name": "icm", "encoder": make_user_encoder(), **FREQUENT_UPDATES}),
    "user_key_shifted": (run_wrapper, make_shifted_lake, {"name": "count", "key": lambda states: states // 4}),
    "user_key_view_5": (run_callback, VIEWS["view_5"], {"name": "count", "key": lambda views: views[:, 0]}),
    **{f"wrapper_{name}": (run_wrapper, make_env, HASH_AND_COUNT) for name, make_env in VIEWS.items()},
    **{
        f"callback_{name}": (run_callback, VIEWS[name], HASH_AND_COUNT) for name in ("view_5", "full_map", "frame_axis")
    },
    **{f"stack_{name}": (run_frame_stack, VIEWS[name], HASH_AND_COUNT) for name in ("view_3", "view_5", "view_7")},
}
METRICS_VIEWS = "view_5", "view_7", "rgb_24"


def continue_metrics(view, path):
    """Return the coverage and the visits after the metrics in `path` have seen a second stream."""
    metrics = ExplorationMetrics()
    metrics.restore(path)
    learn_rollout(VIEWS[view], metrics, seed=1)
    return np.array([metrics.observation_coverage, *metrics.discoveries, *metrics.footprints.visits.ravel()])


def round_weights(state):
    return {
        name: (array.view(np.uint32) & 0xFFE00000).view(np.float32)
        if array.dtype == np.float32 and array.ndim > 1 and ("networks." in name or "adam." in name)
        else array
        for name, array in state.items()
    }


def write_fixtures(output_directory):
    expected = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(output_directory / "files.zip", "w", zipfile.ZIP_LZMA) as archive,
    ):
        for name, (run, make_env, spec) in CASES.items():
            bonus, loaded, path = make_bonus(spec), make_bonus(spec), Path(directory, f"{name}.safetensors")
            run(make_env, bonus, seed=0)
            bonus.set_state(round_weights(bonus.state()))
            bonus.save(path)
            loaded.restore(path)
            expected[name] = run(make_env, loaded, seed=1)
            archive.write(path, path.name)
        for view in METRICS_VIEWS:
            metrics, path = ExplorationMetrics(), Path(directory, f"metrics_{view}.safetensors")
            learn_rollout(VIEWS[view], metrics, seed=0)
            metrics.save(path)
            expected[path.stem] = continue_metrics(view, path)
            archive.write(path, path.name)
    np.savez_compressed(output_directory / "expected.npz", **expected)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
