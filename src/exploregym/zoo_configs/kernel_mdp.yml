# PPO on the kernel MDPs. Stable-Baselines3 one-hot encodes the step and the state.
KernelMDP-v0: &kernel_mdp
  policy: MlpPolicy
  n_envs: 16
  n_timesteps: 200000
  n_steps: 160
  batch_size: 512
  n_epochs: 6
  learning_rate: 0.003
  # The objective is the plain sum of H rewards.
  gamma: 1.0
  # An action's effect fades within a step or two, so later rewards add mostly noise.
  gae_lambda: 0.3
  ent_coef: 0.01

KernelMDP-SE-v0: *kernel_mdp
KernelMDP-Matern25-v0: *kernel_mdp
KernelMDP-Matern15-v0: *kernel_mdp
KernelMDP-Steered-v0: *kernel_mdp
