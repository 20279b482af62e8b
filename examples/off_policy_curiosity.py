"""DQN with curiosity under VecNormalize, then the bonus saved and loaded."""

import tempfile
from pathlib import Path

from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from exploregym.bonuses import ICM, load_bonus
from exploregym.sb3 import VecIntrinsicReward

curiosity = ICM(normalize=True)
env = VecNormalize(VecIntrinsicReward(make_vec_env("Acrobot-v1", n_envs=4), curiosity, beta=0.1))
DQN("MlpPolicy", env, seed=0).learn(4_000)
print(curiosity.diagnostics)

with tempfile.TemporaryDirectory() as directory:
    curiosity.save(Path(directory, "curiosity.safetensors"))
    print(load_bonus(Path(directory, "curiosity.safetensors")))
