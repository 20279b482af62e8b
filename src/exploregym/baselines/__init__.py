"""Agents: PPO over a zoo config, reward-free explorers and planners, and dueling bandits."""
