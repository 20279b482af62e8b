"""Training speed and learning of this checkout against another checkout, timed in alternation.

python benchmarks/training_regression.py OTHER_CHECKOUT [CASE ...] [--repeats 3]
python benchmarks/training_regression.py OTHER_CHECKOUT --learning [--repeats 8]

Each checkout runs in its own process, and only one is active at a time. The first rollout of a run is not timed.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

lazy from stable_baselines3 import DQN, PPO
lazy from stable_baselines3.common.callbacks import BaseCallback
lazy from stable_baselines3.common.env_util import make_vec_env

lazy from exploregym.baselines.ppo import configure, evaluate, train
lazy from exploregym.sb3 import (
    ExplorationMetrics,
    IntrinsicRewardCallback,
    MiniGridPolicy,
    VecIntrinsicReward,
    make_minigrid,
)

ENV_ID = "MiniGrid-DoorKey-16x16-v0"
ROLLOUT_FRAMES = 2048
BONUSES = "none count simhash entropy icm diayn rnd noveld ride e3b re3 disagreement pseudocounts ngu encounters"


def measure_frame_rate(run, rollout_count):
    """Return the frames per second of `run(frames, callback)`, after its first rollout."""
    marks = []

    class Timer(BaseCallback):
        def _on_rollout_start(self):
            if self.model.num_timesteps >= ROLLOUT_FRAMES:
                marks.append((time.perf_counter(), self.model.num_timesteps))

        def _on_step(self):
            return True

    run((rollout_count + 2) * ROLLOUT_FRAMES, Timer())
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def run_command(env_id, bonus, recipe, observation, frames, callback, **settings):
    config = configure(env_id, bonus, recipe, observation, frames, settings=settings)
    with tempfile.TemporaryDirectory() as directory:
        train(config, directory, device="cpu", callbacks=[callback])


def run_ppo_script(uses_wrapper, frames, callback):
    env, callbacks = make_minigrid(ENV_ID, 16), [ExplorationMetrics(), callback]
    if uses_wrapper:
        env = VecIntrinsicReward(env, "count")
    else:
        callbacks.insert(0, IntrinsicRewardCallback("count"))
    PPO(MiniGridPolicy, env, n_steps=128, batch_size=256, n_epochs=4, seed=0, device="cpu").learn(frames, callbacks)


def run_dqn_script(frames, callback):
    model = DQN("MlpPolicy", make_vec_env("MountainCar-v0", 4), seed=0, device="cpu")
    model.learn(frames, [IntrinsicRewardCallback("rnd"), ExplorationMetrics(), callback])


CASES = {bonus: (partial(run_command, ENV_ID, bonus, "thesis", "grid"), 20) for bonus in BONUSES.split()} | {
    "recommended": (partial(run_command, ENV_ID, None, "recommended", "grid"), 20),
    "short-episodes": (partial(run_command, "MiniGrid-Empty-5x5-v0", None, "recommended", "grid"), 20),
    "256-envs": (partial(run_command, ENV_ID, "count", "thesis", "grid", n_envs=256), 62),
    "rgb-recommended": (partial(run_command, ENV_ID, None, "recommended", "rgb"), 3),
    "rgb-thesis": (partial(run_command, ENV_ID, "simhash", "thesis", "rgb"), 1),
    "cartpole": (partial(run_command, "CartPole-v1", None, "recommended", "grid"), 4),
    "ppo-callback": (partial(run_ppo_script, False), 10),
    "ppo-wrapper": (partial(run_ppo_script, True), 10),
    "dqn-callback": (run_dqn_script, 3),
}


def measure_success_rate(seed):
    """Return the success rate on DoorKey-8x8 after 50,000 frames of the recommended recipe, while it still rises."""
    with tempfile.TemporaryDirectory() as directory:
        train(configure("MiniGrid-DoorKey-8x8-v0", frames=50_000, seed=seed), directory, device="cpu")
        return statistics.fmean(value > 0 for value in evaluate(directory, 100).returns)


def select_checkout(checkout):
    sys.path.insert(0, str(checkout / "src"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--learning", action="store_true")
    options = parser.parse_args()
    create_pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), select_checkout)
    with create_pool((options.other_checkout,)) as other, create_pool((Path(__file__).parents[1],)) as this:
        if options.learning:
            for name, pool in ("other", other), ("this", this):
                rates = list(pool.map(measure_success_rate, range(options.repeats)))
                print(f"{name}: mean success {statistics.fmean(rates):.2f}, by seed {rates}", flush=True)
            return
        print("| case | other, frames a second | this | median ratio |")
        for name in options.cases:
            pairs = [
                [pool.submit(measure_frame_rate, *CASES[name]).result() for pool in (other, this)]
                for _ in range(options.repeats)
            ]
            other_rate, this_rate = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(second / first for first, second in pairs)
            print(f"| {name} | {other_rate:,.0f} | {this_rate:,.0f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
