"""Your own loop over a Gymnasium vector env, with a bonus that all its envs share."""

from exploregym.envs import MiniGridVectorEnv
from exploregym.wrappers import VectorIntrinsicReward

envs = VectorIntrinsicReward(MiniGridVectorEnv("MiniGrid-FourRooms-v0", num_envs=64), "count", beta=0.01)
envs.reset(seed=0)
envs.action_space.seed(0)
for step in range(1, 1001):
    observations, rewards, terminated, truncated, infos = envs.step(envs.action_space.sample())
    if step in (1, 10, 100, 1000):
        print(f"step {step}: mean bonus {infos['intrinsic_reward'].mean():.3f}")
