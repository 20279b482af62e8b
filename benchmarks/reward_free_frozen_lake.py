"""Explore slippery FrozenLake 8x8 once, plan for several goals, and score each with the env's transition table."""

import argparse

import gymnasium as gym
import numpy as np

from exploregym.baselines.reward_free import explore, plan
from exploregym.envs.kernel_mdp import KernelMDP

GOALS = [(0, 7), (3, 3), (4, 7), (7, 0), (7, 7)]  # row and column; the reward is 1 at each step spent on the goal
HORIZON = 100


def make_exact_mdp(env):
    transitions = np.zeros((64, 4, 64))
    for state, outcomes_by_action in env.unwrapped.P.items():
        for action, outcomes in outcomes_by_action.items():
            for probability, next_state, _, _ in outcomes:
                transitions[state, action, next_state] += probability
    return KernelMDP(np.zeros((64, 4)), transitions, HORIZON, initial_state=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    env = gym.make("FrozenLake8x8-v1", is_slippery=True)
    mdps = [
        make_exact_mdp(env).with_rewards(np.outer(np.arange(64) == 8 * row + column, np.ones(4)))
        for row, column in GOALS
    ]

    def print_row(label, env_steps, values):
        print(f"| {label} | {env_steps} | {' | '.join(f'{value:.2f}' for value in values)} |", flush=True)

    print(f"| | env steps | {' | '.join(map(str, GOALS))} |\n" + "| --- " * (2 + len(GOALS)) + "|")
    print_row("optimal value", "", [mdp.optimal_values()[0, 0] for mdp in mdps])
    print_row("gap: no samples", 0, [mdp.gap(mdp.myopic_actions()) for mdp in mdps])
    for method in ["qiu", "online", "greedy", "random"]:
        datasets = [explore(env, method, args.n, seed, horizon=HORIZON) for seed in range(args.seeds)]
        env_steps = f"{np.mean([data.n_env_steps for data in datasets]):,.0f}"
        for planner in ["fitted", "optimistic"] if method == "qiu" else ["fitted"]:
            gaps = [[mdp.gap(plan(data, mdp.rewards, planner)) for mdp in mdps] for data in datasets]
            print_row(f"gap: `{method}`, `{planner}`", env_steps, np.mean(gaps, axis=0))


if __name__ == "__main__":
    main()
