"""Plain SB3 on the fast MiniGrid, with a bonus and the exploration metrics."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from exploregym.bonuses import StateCount
from exploregym.sb3 import ExplorationMetrics, IntrinsicRewardCallback, MiniGridPolicy, make_minigrid

ENV_ID = "MiniGrid-DoorKey-5x5-v0"

model = PPO(MiniGridPolicy, make_minigrid(ENV_ID, n_envs=16), n_steps=128, batch_size=256, learning_rate=1e-3, seed=0)
metrics = ExplorationMetrics()
model.learn(50_000, [IntrinsicRewardCallback(StateCount(episodic=True), beta="lin_0.005"), metrics])

print("first rewards at frames", metrics.discoveries)
print("distinct views", metrics.observation_coverage)
print("return", evaluate_policy(model, make_minigrid(ENV_ID, seed=100), 100, deterministic=False)[0])
