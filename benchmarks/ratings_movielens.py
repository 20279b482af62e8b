"""The thesis's Yelp experiment, on MovieLens: the error of the predicted ratings, and each agent's regret.

Usage: python benchmarks/ratings_movielens.py MOVIELENS_DIRECTORY
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from exploregym.baselines.dueling import make_agent, run_agent
from exploregym.preferences import load_ratings
from exploregym.preferences.tables.text_embedding import DEFAULT_MODEL

# These leave about as many items and users as the thesis has.
FILTERS = {"min_item_ratings": 70, "min_user_ratings": 165}
AGENTS = {
    "PreferenceOptimizer": ("optimizer", {}),
    "MR-LPF": ("mrlpf", {}),
    "MR-LPF, thesis's settings": ("mrlpf", {"preset": "thesis", "beta": 0.1}),
    "random pairs": ("random", {}),
}


def print_held_out_errors(directory):
    table = pd.read_csv(directory / "ratings.csv")
    test = table.sample(frac=0.1, random_state=0)
    train = table.drop(test.index)
    test = test[test["movieId"].isin(train["movieId"])]
    item_means = test["movieId"].map(train.groupby("movieId")["rating"].mean())
    print(f"held-out RMSE in stars, each film's mean: {np.sqrt(np.mean((item_means - test['rating']) ** 2)):.3f}")
    for factors in (0, 30):
        ratings = load_ratings(train, directory / "movies.csv", text_model="tfidf", factors=factors)
        errors = [
            ratings.completed(user)[np.searchsorted(ratings.items, user_ratings["movieId"].to_numpy(dtype=str))]
            - user_ratings["rating"]
            for user, user_ratings in test.groupby("userId")
        ]
        print(
            f"held-out RMSE in stars, biases and {factors} factors: {np.sqrt(np.mean(np.concatenate(errors) ** 2)):.3f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--text-model", default=DEFAULT_MODEL)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--horizon", type=int, default=2000)
    arguments = parser.parse_args()
    print_held_out_errors(arguments.directory)

    start = time.process_time()
    files = arguments.directory / "ratings.csv", arguments.directory / "movies.csv"
    ratings = load_ratings(*files, text_model=arguments.text_model, **FILTERS)
    print(f"{ratings}, loaded in {time.process_time() - start:.1f} CPU seconds")
    for label, (name, settings) in AGENTS.items():
        regrets = []
        for seed in range(arguments.runs):
            agent = make_agent(name, ratings.features, horizon=arguments.horizon, seed=seed, **settings)
            env = ratings.env(horizon=arguments.horizon, seed=seed)
            regrets.append(run_agent(agent, env, seed=seed).regret.mean())
        standard_error = np.std(regrets, ddof=1) / np.sqrt(len(regrets))
        print(f"{label:26} regret per step {np.mean(regrets):.3f} ± {standard_error:.3f}")


if __name__ == "__main__":
    main()
