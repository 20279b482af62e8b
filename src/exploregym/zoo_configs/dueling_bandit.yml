# PPO on the dueling bandits, for rl_zoo3:
#   python -m rl_zoo3.train --algo ppo --env DuelingBandit-SE-v0 --gym-packages exploregym --conf-file <this file>
# PPO learns from the reward, which reveals the utilities. It is a reference point, and no rival to the dueling agents.

DuelingBandit-SE-v0: &bandit
  n_envs: 8
  n_timesteps: 40000
  policy: MlpPolicy
  n_steps: 64
  batch_size: 128
  n_epochs: 4
  gamma: 0.0  # a duel has no effect on later ones
  learning_rate: 0.003
  ent_coef: 0.01
  policy_kwargs: {net_arch: [32]}

DuelingBandit-Matern25-v0: *bandit
DuelingBandit-Matern15-v0: *bandit
DuelingBandit-Ackley-v0: *bandit
# Give your items with --env-kwargs.
DuelingBandit-v0: *bandit
