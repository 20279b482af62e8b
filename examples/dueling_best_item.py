"""Find the best of 60 recipes from noisy tastings, asked four pairs at a time, and stop at 90% confidence."""

import numpy as np
from scipy.special import expit

from exploregym.baselines.dueling import PreferenceOptimizer

rng = np.random.default_rng(0)
recipes = rng.uniform([50, 8], [250, 16], size=(60, 2))  # grams of sugar, minutes in the oven
utilities = -(((recipes - [140, 11]) / [45, 2]) ** 2).sum(axis=1)  # hidden from the agent

agent = PreferenceOptimizer(recipes, goal="best", seed=0)
while agent.p_within(0.5) < 0.9 and agent.n_answers < 400:
    for i, j in agent.ask_batch(4):
        agent.tell(i, j, float(rng.random() < expit(utilities[i] - utilities[j])))

mean, low, high = agent.utilities(0.9)
p_best = agent.p_best()
print(f"after {agent.n_answers} tastings (the true best is recipe {utilities.argmax()}):")
for item in np.argsort(-mean)[:3]:
    interval = f"{mean[item]:.1f} [{low[item]:.1f}, {high[item]:.1f}]"
    print(f"recipe {item}: utility {interval}, probability of being best {p_best[item]:.0%}")
