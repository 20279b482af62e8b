"""Runs any dueling agent on a dueling bandit, and records its regret."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
lazy from tensorboard.summary import Writer

from exploregym._utils.atomic import PathLike
from exploregym._utils.validation import check_integer
from exploregym.baselines.dueling.agent import DuelingAgent
from exploregym.envs.dueling.env import DuelingBanditEnv


@dataclass(frozen=True)
class DuelingRun:
    """The record of a run.

    Attributes:
        pairs: the pair of each step, of shape [steps, 2].
        outcomes: 1 where its first item won, of shape [steps].
        regret: each step's regret (6.1), of shape [steps].
        recommended: the agent's `best()`, by the number of answers that it had.
        simple_regret: P(the best item beats that recommendation) - 1/2, by the same keys.
    """

    pairs: np.ndarray
    outcomes: np.ndarray
    regret: np.ndarray
    recommended: dict[int, int]
    simple_regret: dict[int, float]

    @property
    def cumulative_regret(self) -> np.ndarray:
        """R(t) for t = 1, 2, ..."""
        return self.regret.cumsum()

    @property
    def average_regret(self) -> np.ndarray:
        """R(t) / t, which the thesis plots."""
        return self.cumulative_regret / np.arange(1, len(self.regret) + 1)


def run_agent(
    agent: DuelingAgent,
    env: gym.Env,
    *,
    steps: int | None = None,
    seed: int | None = None,
    recommend_at: Iterable[int] = (),
    log_dir: PathLike | None = None,
) -> DuelingRun:
    """Reset `env`, run `agent` in it, and return the record. The agent gets the outcomes, never the rewards.

    Args:
        agent: anything with `ask`, `tell` and `best`.
        env: a `DuelingBandit` env.
        steps: the number of duels. By default, the env's horizon.
        seed: for the env's noise.
        recommend_at: the steps after which `best()` is scored, besides the last.
        log_dir: a new or empty directory for TensorBoard's files.

    Raises:
        TypeError: if `env` is not a single dueling bandit.
        ValueError: if `steps` exceeds a horizon, `recommend_at` is out of range, or the item counts differ.
        FileExistsError: if `log_dir` holds a TensorBoard run.

    >>> from exploregym.baselines.dueling import RandomPairs
    >>> env = gym.make("DuelingBandit-SE-v0")
    >>> run_agent(RandomPairs(env.unwrapped.features, seed=0), env, seed=0).regret.shape
    (300,)
    """
    bandit_env = env.unwrapped
    if not isinstance(bandit_env, DuelingBanditEnv):
        raise TypeError(f"env must be a single DuelingBandit env, not {type(bandit_env).__name__}")
    steps = bandit_env.horizon if steps is None else steps
    scored_steps = {*recommend_at, steps}
    _check_run_arguments(agent, bandit_env, steps, scored_steps)
    if log_dir is not None and any(Path(log_dir).glob("*tfevents*")):
        raise FileExistsError(f"{log_dir} already holds a TensorBoard run; choose another directory")

    env.reset(seed=seed)
    pairs, outcomes, recommended = np.empty((steps, 2), dtype=np.intp), np.empty(steps), {}
    for step in range(steps):
        pairs[step] = i, j = agent.ask()
        outcomes[step] = outcome = env.step((i, j))[0]
        agent.tell(i, j, float(outcome))
        if step + 1 in scored_steps:
            recommended[step + 1] = agent.best()
    item_regret = bandit_env.bandit.item_regret
    simple_regret = {step: float(item_regret[item]) for step, item in recommended.items()}
    run = DuelingRun(pairs, outcomes, item_regret[pairs].mean(axis=1), recommended, simple_regret)
    if log_dir is not None:
        _write_tensorboard_log(run, log_dir)
    return run


def _check_run_arguments(agent: DuelingAgent, env: DuelingBanditEnv, steps: int, scored_steps: set[int]) -> None:
    check_integer("steps", steps)
    if steps > env.horizon:
        raise ValueError(f"{steps} steps exceed the env's horizon of {env.horizon}")
    if invalid_steps := [step for step in scored_steps if step not in range(1, steps + 1)]:
        raise ValueError(f"recommend_at must hold steps from 1 to {steps}, not {invalid_steps[0]!r}")
    if isinstance(agent, DuelingAgent):
        if agent.n_items != env.bandit.n_items:
            raise ValueError(f"the agent has {agent.n_items} items, but the env has {env.bandit.n_items}")
        if agent.horizon is not None and agent.n_answers + steps > agent.horizon:
            raise ValueError(f"{steps} more steps exceed the agent's horizon of {agent.horizon}")


def _write_tensorboard_log(run: DuelingRun, log_dir: PathLike) -> None:
    writer = Writer(os.fspath(log_dir))
    for name, values in ("step", run.regret), ("cumulative", run.cumulative_regret), ("average", run.average_regret):
        for step, value in enumerate(values, start=1):
            writer.add_scalar(f"regret/{name}", value, step)
    for step, value in run.simple_regret.items():
        writer.add_scalar("regret/simple", value, step)
    writer.close()
