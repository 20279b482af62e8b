"""Speed and memory of the dueling agents and envs.

python benchmarks/dueling_speed.py DATA [suggestion] [rounds] [study] [large] [envs]
"""

import resource
import sys
from time import perf_counter

import gymnasium as gym
import numpy as np
from dueling_problems import load_candy
from scipy.special import expit

from exploregym.baselines.dueling import MRLPF, PreferenceOptimizer, run_agent
from exploregym.kernels.dueling import DuelingFit, compute_dueling_kernel
from exploregym.kernels.dueling_data import ComparisonCounts

rng = np.random.default_rng(0)


def measure_seconds(function):
    start = perf_counter()
    function()
    return perf_counter() - start


def sample_answers(f, count):
    i = rng.integers(len(f), size=count)
    j = (i + rng.integers(1, len(f), size=count)) % len(f)
    return i, j, 1.0 * (rng.random(count) < expit(f[i] - f[j]))


def measure_steps(agent, f, count):
    """Return the duration of each ask and its tell."""

    def step():
        i, j = agent.ask()
        agent.tell(i, j, float(rng.random() < expit(f[i] - f[j])))

    return np.array([measure_seconds(step) for _ in range(count)])


def format_latency(times):
    median, mean, worst = 1e3 * np.median(times), 1e3 * times.mean(), 1e3 * times.max()
    return f"median {median:.2f} ms, mean {mean:.2f} ms, worst {worst:.0f} ms"


def benchmark_suggestion(data):
    """85 items and 300 comparisons. Sixty steps include one refit, the usual frequency at this size."""
    import torch
    from botorch.acquisition.preference import AnalyticExpectedUtilityOfBestOption
    from dueling_botorch import BoTorchEUBO

    x, f = load_candy(data)
    rows = []
    for _ in range(6):
        answers = sample_answers(f, 300)
        botorch_agent, agent = BoTorchEUBO(x, seed=0), PreferenceOptimizer(x, goal="best", seed=0)
        botorch_agent.tell_many(*answers)
        agent.tell_many(*answers)
        fit = measure_seconds(botorch_agent.fit)
        pairs = botorch_agent.x[torch.combinations(torch.arange(len(botorch_agent.x)))]
        with torch.no_grad():
            stock = measure_seconds(lambda: AnalyticExpectedUtilityOfBestOption(pref_model=botorch_agent.model)(pairs))  # noqa: B023
        rows.append(
            [
                fit + stock,
                fit + measure_seconds(botorch_agent.ask),
                measure_seconds(agent.ask),
                measure_steps(agent, f, 60).mean(),
            ]
        )
        botorch_agent.check_eubo()
    stock, joint, first, later = 1e3 * np.median(rows[1:], axis=0)
    print(f"BoTorch: {stock:.0f} ms with its own EUBO, {joint:.0f} ms with EUBO from one joint posterior")
    print(f"ours: {later:.2f} ms ({stock / later:.0f}x, {joint / later:.0f}x)")
    print(f"ours, first after importing the answers: {first:.1f} ms ({stock / first:.0f}x, {joint / first:.0f}x)")


def benchmark_rounds(_):
    """MR-LPF at T = 2,000, against refitting at each step. Refits are timed at every 40th step, and scaled up."""
    env = gym.make("DuelingBandit-Ackley-v0")
    x, f = env.unwrapped.features, env.unwrapped.utilities

    def run_by_rounds():
        agent = MRLPF.thesis(x, 2000, seed=0)
        while agent.n_answers < 2000:
            i, j = np.array(agent.ask_round()).T
            agent.tell_many(i, j, rng.random(len(i)) < expit(f[i] - f[j]))

    def refit_on_answers(pairs, y, queries):
        """(6.5) by Newton's method and (6.8), on the t-by-t dueling kernel."""
        gram, cross = (
            compute_dueling_kernel(agent.kernel, pairs, pairs),
            compute_dueling_kernel(agent.kernel, pairs, queries),
        )
        theta, penalty, step = np.zeros(len(y)), 0.05 * np.eye(len(y)), np.ones(1)
        while np.abs(step).max() > 1e-4:
            p_win = expit(gram @ theta)
            step = np.linalg.solve((p_win * (1 - p_win))[:, None] * gram + penalty, y - p_win - 0.05 * theta)
            theta += step
        return (cross * np.linalg.solve(gram + penalty, cross)).sum(axis=0)

    def refit_on_counts(pairs, y, survivors):
        return DuelingFit(agent.kernel, ComparisonCounts.from_answers(*pairs.T, y), 0.05).compute_uncertainty(
            survivors, survivors, 1.0
        )

    agent, literal, counted = MRLPF.thesis(x, 2000, seed=0), 0.0, 0.0
    for size in agent.round_sizes:
        survivors, pairs = agent.survivors, np.array(agent.ask_round())
        y = 1.0 * (rng.random(size) < expit(f[pairs] @ [1, -1]))
        queries = survivors[np.column_stack(np.triu_indices(len(survivors)))]
        for t in range(20, size, 40):
            literal += 40 * measure_seconds(lambda: refit_on_answers(pairs[:t], y[:t], queries))  # noqa: B023
            counted += 40 * measure_seconds(lambda: refit_on_counts(pairs[:t], y[:t], survivors))  # noqa: B023
        agent.tell_many(*pairs.T, y)
    single = min(measure_seconds(lambda: run_agent(MRLPF.thesis(x, 2000, seed=0), env, seed=0)) for _ in range(3))
    batch = min(measure_seconds(run_by_rounds) for _ in range(3))
    print(f"refitting at each step: {literal:.1f} s as the thesis writes it, {counted:.2f} s with our fit on counts")
    print(f"MR-LPF: {single:.3f} s step by step on the env ({single / literal:.2%}), {batch:.3f} s by rounds")


def benchmark_study(_):
    """1,000 items and 2,000 answers. The 550 steps after them include one refit."""
    for dimensions in 0, 8, 384:
        x = rng.normal(size=(1000, dimensions))
        f = x @ rng.normal(size=dimensions) / max(dimensions, 1) ** 0.5 + rng.normal(0, 0.7, 1000)
        agent = PreferenceOptimizer(x, goal="best", seed=0)
        agent.tell_many(*sample_answers(f, 2000))
        seconds = measure_seconds(agent.ask)
        print(f"{dimensions} features: first {seconds:.2f} s, then {format_latency(measure_steps(agent, f, 550))}")


def benchmark_large(_):
    """30,000 items and 5,000 comparisons. Run this part alone for its peak memory."""
    x = rng.random((30_000, 8))
    f = 2 * np.sin(3 * x[:, :3]).sum(axis=1) + rng.normal(0, 0.3, len(x))
    agent = PreferenceOptimizer(x, seed=0)
    agent.tell_many(*sample_answers(f, 5000))
    seconds = measure_seconds(agent.ask)
    print(f"PreferenceOptimizer: first {seconds:.1f} s, then {format_latency(measure_steps(agent, f, 100))}")
    print(f"utilities {measure_seconds(agent.utilities):.2f} s, p_best {measure_seconds(agent.p_best):.2f} s")
    del agent
    print(f"MRLPF, all 5,000 steps: {format_latency(measure_steps(MRLPF(x, 5000, seed=0), f, 5000))}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def benchmark_envs(_):
    for mode in "sync", "vector_entry_point":
        vector = gym.make_vec("DuelingBandit-SE-v0", 256, vectorization_mode=mode)
        vector.reset(seed=0)
        actions = vector.action_space.sample()
        seconds = measure_seconds(lambda: [vector.step(actions) for _ in range(200)])  # noqa: B023
        print(f"{mode}: {256 * 200 / seconds:,.0f} duels/s")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (benchmark_large, benchmark_suggestion, benchmark_rounds, benchmark_study, benchmark_envs)
    }
    for name in sys.argv[2:] or parts:
        print(f"\n{name}")
        parts[name](sys.argv[1])
