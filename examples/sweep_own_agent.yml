experiment: preference
seeds: 5
budget: 100
tasks:
  - {name: SE, env: DuelingBandit-SE-v0}
methods:
  - {name: Winner stays, agent: "sweep_own_agent:WinnerStays", vary: {required_wins: [1, 3]}}
  - {name: MR-LPF, agent: mrlpf, preset: thesis}
  - {name: Random pairs, agent: random}
