"""Small tasks that each isolate one difficulty of exploration. Importing this package registers their env ids."""

import gymnasium as gym

gym.register("DeepSea-v0", entry_point=f"{__name__}.deep_sea:DeepSeaEnv")
gym.register("NoisyTV-v0", entry_point=f"{__name__}.noisy_tv:NoisyTVEnv")
