# Chapter 5 of Kayal (2025): N = 10 to 160 rounds, from state 20, where the thesis's experiments start.
experiment: reward-free
seeds: 80
tasks:
  - &se {name: SE, env: KernelMDP-SE-v0, settings: &start {initial_state: 20}}
  - &matern25 {name: Matérn 2.5, env: KernelMDP-Matern25-v0, settings: *start}
  - &matern15 {name: Matérn 1.5, env: KernelMDP-Matern15-v0, settings: *start}
methods:
  - &generative {name: Generative, explorer: generative, planner: optimistic}  # Algorithm 8
  - &online {name: Online, explorer: online, planner: optimistic}  # Algorithm 9
  - &greedy {name: Greedy Max Variance, explorer: greedy, planner: optimistic}
  - &qiu {name: Qiu et al., explorer: qiu, planner: optimistic}

parts:
  main:  # Figures 5.2 and B.1 to B.3, beside what the thesis does not have
    tasks: [*se, *matern25, *matern15, {name: Steered, env: KernelMDP-Steered-v0, settings: *start}]
    methods:
      - *generative
      - *online
      - *greedy
      - *qiu
      - {name: Online with the fitted planner, explorer: online, planner: fitted}
      - {name: No samples, explorer: random, planner: myopic}
    quick: {seeds: 4}

  beta:  # Figures B.4 to B.6
    methods:
      - {<<: *generative, vary: &betas {beta: [0.1, 1, 10, 100]}}
      - {<<: *online, vary: *betas}
      - {<<: *greedy, vary: *betas}
      - {<<: *qiu, vary: *betas}
    quick: {seeds: 2, tasks: SE}

  draws:  # Figures B.7 to B.9
    tasks:
      - {<<: *se, vary: &draws {instance_seed: [1, 2, 3]}}
      - {<<: *matern25, vary: *draws}
      - {<<: *matern15, vary: *draws}
