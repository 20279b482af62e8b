"""Each bonus through each integration, and the memory that bonuses keep. One thread.

python benchmarks/bonus_speed.py integrations|table|endless
"""

import resource
import sys
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from minigrid.wrappers import ImgObsWrapper

from exploregym.bonuses import NAMES, StateCount, Transitions, make_bonus
from exploregym.data import resolve_space_spec
from exploregym.envs import MiniGridVectorEnv
from exploregym.sb3 import (
    FastPPO,
    IntrinsicRewardCallback,
    MiniGridPolicy,
    VecIntrinsicReward,
    VecSkills,
    make_minigrid,
)
from exploregym.wrappers import IntrinsicReward, VectorIntrinsicReward

ENV_ID, ENV_COUNTS = "MiniGrid-KeyCorridorS4R3-v0", (1, 16, 256)
BONUSES = [name for name in NAMES if name not in ("sum", "product")]
ROLLOUT_FRAMES = 2048  # in which every bonus learns at least once


def time_steps(envs, count, frames):
    action_batches = np.random.default_rng(0).integers(7, size=(frames // count + 1, count))
    envs.reset()
    envs.step(action_batches[0])
    start = time.perf_counter()
    for actions in action_batches[1:]:
        envs.step(actions)
    return (time.perf_counter() - start) / action_batches[1:].size


def time_wrapper(bonus, count):
    envs = gym.make_vec(ENV_ID, count, wrappers=[ImgObsWrapper, partial(IntrinsicReward, bonus=bonus)])
    return time_steps(envs, count, ROLLOUT_FRAMES)


def time_vector_wrapper(bonus, count):
    return time_steps(
        VectorIntrinsicReward(MiniGridVectorEnv(ENV_ID, count), bonus), count, ROLLOUT_FRAMES * min(count, 4)
    )


def time_vec_env_wrapper(bonus, count):
    return time_steps(VecIntrinsicReward(make_minigrid(ENV_ID, count), bonus), count, ROLLOUT_FRAMES * min(count, 4))


def time_callback(bonus, count):
    """Acting and PPO's update are included."""
    env = VecSkills(make_minigrid(ENV_ID, count)) if bonus.skills else make_minigrid(ENV_ID, count)
    model = FastPPO(
        MiniGridPolicy, env, n_steps=ROLLOUT_FRAMES // count, batch_size=256, n_epochs=4, seed=0, device="cpu"
    )
    callback = IntrinsicRewardCallback(bonus)
    model.learn(ROLLOUT_FRAMES, callback)
    start = time.perf_counter()
    model.learn(2 * ROLLOUT_FRAMES, callback, reset_num_timesteps=False)
    return (time.perf_counter() - start) / (2 * ROLLOUT_FRAMES)


def measure_integrations():
    print("Microseconds a frame, the env included, at", ENV_COUNTS, "envs")
    timers = time_wrapper, time_vector_wrapper, time_vec_env_wrapper, time_callback
    print("| bonus |", *(f"{timer.__name__.removeprefix('time_')} |" for timer in timers))
    for name in BONUSES:
        time_callback(make_bonus(name), 16)  # loads compiled code
        cells = [
            "unsupported"
            if make_bonus(name).needs_entropy and timer is not time_callback
            else " / ".join(f"{timer(make_bonus(name), count) * 1e6:.3g}" for count in ENV_COUNTS)
            for timer in timers
        ]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


def score_new_states(bonus, start, size):
    """Score a batch from one episode that never ends, in which no observation repeats."""
    rows = np.arange(start, start + size + 1).view(np.uint8).reshape(-1, 8)
    zeros = np.zeros(size, np.int64)
    actions, first = zeros.view(np.uint8).reshape(-1, 8), np.arange(start, start + size) == 0
    return bonus(Transitions(rows[:-1], actions, rows[1:], zeros, first, np.ones(size, bool), zeros, zeros * 0.0))


def attach_bonus(bonus):
    bonus.set_spaces(*map(resolve_space_spec, (gym.spaces.Box(0, 255, (8,), np.uint8), gym.spaces.Discrete(2))))
    score_new_states(bonus, 0, 1)
    return bonus


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure_table(batch_size=2000):
    bonus, before = attach_bonus(StateCount()), get_peak_megabytes()
    for million in range(10):
        start = time.perf_counter()
        for offset in range(1, 10**6, batch_size):
            score_new_states(bonus, million * 10**6 + offset, batch_size)
        elapsed = time.perf_counter() - start
        print(f"{len(bonus.table):,} states: {elapsed * 1e3:.0f} ns each, peak +{get_peak_megabytes() - before:.0f} MB")


def measure_endless_episode(batch_size=2000):
    print("| bonus | saved state after 70,000 steps of one episode | the maximum up to 210,000 |")
    for spec in {"name": "count", "episodic": True}, "noveld", "ride", "e3b", "re3", "pseudocounts", "ngu":
        bonus, sizes = attach_bonus(make_bonus(spec)), []
        for start in range(1, 210_000, batch_size):
            score_new_states(bonus, start, batch_size)
            sizes.append(sum(array.nbytes for array in bonus.state().values()) / 1e6)
        print(f"| `{bonus.name}` | {max(sizes[: len(sizes) // 3]):.2f} MB | {max(sizes):.2f} MB |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"integrations": measure_integrations, "table": measure_table, "endless": measure_endless_episode}[sys.argv[1]]()
