# Chapter 4 of Kayal (2025). The hyperparameters, and the budget of 40M frames, are the thesis recipe's.
experiment: intrinsic
seeds: 5
tasks:
  - &empty {name: Empty-16x16, env: MiniGrid-Empty-16x16-v0}
  - &door_key {name: DoorKey-16x16, env: MiniGrid-DoorKey-16x16-v0}
  - &red_blue {name: RedBlueDoors-8x8, env: MiniGrid-RedBlueDoors-8x8-v0}
  - &rooms {name: FourRooms, env: MiniGrid-FourRooms-v0}
methods:
  - &ppo {name: PPO, bonus: none, recipe: thesis}
  - &count {name: State Count, bonus: count, recipe: thesis}
  - &entropy {name: Max Entropy, bonus: entropy, recipe: thesis}
  - &icm {name: ICM, bonus: icm, recipe: thesis}
  - &diayn {name: DIAYN, bonus: diayn, recipe: thesis}

parts:
  grid:  # Figures 4.3 and 4.5, Tables A.3 to A.6
    quick: {seeds: 2, budget: 50k}  # DoorKey's first episodes end at 41k frames

  rgb:  # Figures 4.4 and 4.6, Tables A.7 to A.10
    tasks:
      - &empty_rgb {<<: *empty, observation: rgb}
      - &door_key_rgb {name: DoorKey-8x8, env: MiniGrid-DoorKey-8x8-v0, observation: rgb}
      - &red_blue_rgb {<<: *red_blue, observation: rgb}
      - &rooms_rgb {<<: *rooms, observation: rgb}
    methods: &rgb_methods [*ppo, {name: SimHash, bonus: simhash, recipe: thesis}, *entropy, *icm, *diayn]

  grid-heatmaps:  # Figures A.3 to A.6
    seeds: 1
    budget: 10M
    tasks:
      - {<<: *empty, settings: &singleton {levels: 1}}
      - {<<: *door_key, settings: *singleton}
      - {<<: *red_blue, settings: *singleton}
      - {<<: *rooms, settings: *singleton}
    quick: {tasks: DoorKey-16x16, budget: 50k}

  rgb-heatmaps:  # Figures A.7 to A.10
    seeds: 1
    budget: 10M
    tasks:
      - {<<: *empty_rgb, settings: *singleton}
      - {<<: *door_key_rgb, settings: *singleton}
      - {<<: *red_blue_rgb, settings: *singleton}
      - {<<: *rooms_rgb, settings: *singleton}
    methods: *rgb_methods

  diayn-mixed:  # Figure A.11
    methods: [*ppo, *count, *entropy, *icm, {<<: *diayn, name: DIAYN with the task reward, settings: {pretrain: 0}}]

  beta:  # the search behind Table A.1
    methods:
      - {<<: *entropy, vary: &betas {beta: [0.1, 0.01, 0.001, 0.0005]}}
      - {<<: *diayn, vary: *betas}
