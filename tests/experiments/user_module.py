"""A user's module: an agent with injectable faults, a bonus, an explorer and a planner."""

import os
import resource
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from exploregym.bonuses import Bonus

DIRECTORY = Path(__file__).parent


class SpyAgent:
    """Selects random pairs, and appends a line to the file `starts` when its run starts.

    From the third run on, it blocks while the file `block` exists. It injects `fault` if the file `fault` exists.
    """

    def __init__(self, features, seed, fault=None):
        self.item_count, self.seed, self.fault = len(features), seed, fault
        self.rng = None

    def ask(self):
        if self.rng is None:
            self.rng = np.random.default_rng(self.seed)
            self._start_run()
        return self.rng.integers(self.item_count, size=2)

    def tell(self, i, j, outcome):
        pass

    def best(self):
        return 0

    def _start_run(self):
        print("Output must not affect the runner.")
        with (DIRECTORY / "starts").open("a") as file:
            file.write(f"{os.getpid()} {self.seed} {max(pool['num_threads'] for pool in threadpool_info())}\n")
        if (DIRECTORY / "starts").read_text().count("\n") > 2:
            while (DIRECTORY / "block").exists():
                time.sleep(0.02)
        if (DIRECTORY / "fault").exists():
            if self.fault == "error":
                raise RuntimeError("injected error")
            if self.fault == "crash":
                os._exit(7)
            if self.fault == "disk full":
                resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))


class ConstantBonus(Bonus):
    def __init__(self, value=1.0):
        super().__init__()
        self.value = value

    def _reward(self, batch):
        return np.full(batch.size, self.value)


def explore_randomly(env, n, seed):
    from exploregym.baselines.reward_free import explore

    return explore(env, "random", n, seed)


def plan_constant_action(data, rewards, action):
    return np.full((data.horizon, data.n_states), action)
