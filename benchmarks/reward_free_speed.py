"""Time, on one thread: Algorithm 9 against refitting scikit-learn's regressor, its growth with N, and the envs."""

import argparse
import resource
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import threadpool_limits

from exploregym.baselines.reward_free import explore, plan


def time_call(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def explore_with_refitting(env, n, beta=0.1):
    """Algorithm 9 with a fit and a prediction for each step of each episode."""
    mdp = env.unwrapped.mdp
    points = mdp.features.reshape(-1, 2)
    pairs, next_states = np.zeros((2, mdp.horizon, n), dtype=int)
    env.reset(seed=0)
    for i in range(n):
        for target in range(mdp.horizon):
            values, q = np.zeros(mdp.n_states), {}
            for h in range(target, -1, -1):
                regressor = GaussianProcessRegressor(mdp.kernel, alpha=mdp.prior.ridge, optimizer=None)
                if i:
                    regressor.fit(points[pairs[h, :i]], values[next_states[h, :i]])
                mean, std = regressor.predict(points, return_std=True)
                q[h] = (mean + beta * std).clip(0, mdp.horizon).reshape(mdp.n_states, -1)
                values = q[h].max(axis=1)
            state = env.reset()[0][1]
            for h in range(target + 1):
                action = q[h][state].argmax()
                pair, state = state * mdp.n_actions + action, env.step(action)[0][1]
            pairs[target, i], next_states[target, i] = pair, state


def time_algorithm_9(env):
    load_seconds = time_call(explore, env, "online", 2)[0]
    median = np.median([time_call(explore, env, "online", 160, seed)[0] for seed in range(5)])
    print(f"Algorithm 9, N = 160: {median:.3f} s (median of 5), after {load_seconds:.2f} s to load the compiled code")
    return median


def compare_with_sklearn(env_id):
    env = gym.make(env_id)
    seconds, baseline_seconds = time_algorithm_9(env), time_call(explore_with_refitting, env, 160)[0]
    print(f"refitting scikit-learn: {baseline_seconds:.1f} s, {baseline_seconds / seconds:.0f} times as long")


def measure_growth(env_id):
    env = gym.make(env_id)
    small_seconds = time_algorithm_9(env)
    large_seconds, data = time_call(explore, env, "online", 1600, 0)
    print(f"Algorithm 9, N = 1,600: {large_seconds:.1f} s, growing as N^{np.log10(large_seconds / small_seconds):.2f}")
    for planner in ["fitted", "optimistic"]:
        times = [time_call(plan, data.first(n), env.unwrapped.mdp.rewards, planner)[0] for n in (160, 1600)]
        print(f"{planner} planner: {times[0]:.3f} s at N = 160, {times[1]:.2f} s at N = 1,600")
    print(f"peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


def measure_envs(env_id):
    script = f"import time, gymnasium, exploregym; t = time.perf_counter(); gymnasium.make({env_id!r}); "
    output = subprocess.check_output([sys.executable, "-c", script + "print(time.perf_counter() - t)"], text=True)
    print(f"gym.make in a new process: {float(output.split()[-1]):.3f} s")
    for name in ["SE", "Matern25", "Matern15", "Steered"]:
        first_seconds, cached_seconds = (time_call(gym.make, f"KernelMDP-{name}-v0")[0] for _ in range(2))
        print(f"gym.make {name}: {first_seconds:.3f} s, then {cached_seconds * 1e3:.2f} ms")

    def run_episodes(env, actions):
        for episode_actions in actions:
            env.reset()
            for action in episode_actions:
                env.step(action)

    rng = np.random.default_rng(0)
    actions = rng.integers(100, size=(5000, 10))
    print(f"one env: {actions.size / time_call(run_episodes, gym.make(env_id), actions)[0]:,.0f} steps/s")
    for num_envs in (16, 1024):
        actions = rng.integers(100, size=(20_000 // num_envs, 10, num_envs))
        for mode in ["vector_entry_point", "sync"]:
            seconds = time_call(run_episodes, gym.make_vec(env_id, num_envs, mode), actions)[0]
            print(f"{num_envs} envs, {mode}: {actions.size / seconds:,.0f} steps/s")


if __name__ == "__main__":
    benchmarks = {"versus": compare_with_sklearn, "growth": measure_growth, "envs": measure_envs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--env", default="KernelMDP-SE-v0")
    args = parser.parse_args()
    with threadpool_limits(1):
        benchmarks[args.benchmark](args.env)
