# Chapter 6 of Kayal (2025): 300 duels on the RKHS functions, and 2,000 on Ackley's and on ratings.
experiment: preference
seeds: 60
methods:
  - &mrlpf {name: MR-LPF, agent: mrlpf, preset: thesis}
  - &maxminlcb {name: MaxMinLCB, agent: maxminlcb, preset: thesis}
  - &our_mrlpf {name: MR-LPF with our defaults, agent: mrlpf}
  - &optimizer {name: PreferenceOptimizer, agent: optimizer}
  - &random {name: Random pairs, agent: random}

parts:
  synthetic:  # Figures 6.1 and C.1
    tasks:
      - {name: SE, env: DuelingBandit-SE-v0, kernel: se}
      - {name: Matérn 2.5, env: DuelingBandit-Matern25-v0, kernel: matern25}
      - {name: Matérn 1.5, env: DuelingBandit-Matern15-v0, kernel: matern15}
      - {name: Ackley with SE, env: DuelingBandit-Ackley-v0, kernel: se}
      - {name: Ackley with Matérn 2.5, env: DuelingBandit-Ackley-v0, kernel: matern25}
      - {name: Ackley with Matérn 1.5, env: DuelingBandit-Ackley-v0, kernel: matern15}
    quick: {seeds: 4}

  ratings:  # Figure 6.2, with the widths that the thesis tuned on Yelp
    tasks: [{name: Ratings, env: ratings, kernel: se}]
    methods:
      - {<<: *mrlpf, settings: {beta: 0.1}}
      - {<<: *maxminlcb, settings: {beta: 2}}
      - *our_mrlpf
      - *optimizer
      - *random
    quick: {seeds: 3, budget: 300}
