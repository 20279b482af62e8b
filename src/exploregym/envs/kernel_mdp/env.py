"""Kernel MDPs as single and vector Gymnasium envs."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from exploregym._utils.validation import check_boolean, make_name_error
from exploregym.envs.fixed_horizon import FixedHorizonVectorEnv, Infos
from exploregym.envs.kernel_mdp.draw import draw_mdp
from exploregym.envs.kernel_mdp.mdp import KernelMDP
from exploregym.envs.kernel_mdp.validation import check_indices
lazy from exploregym.envs.kernel_mdp.plot import render_frame

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 2}
_DRAW_ARGUMENTS = ("instance_seed", "n_states", "n_actions", "stationary", "n_knots", "steering")
_ENV_ID_HINT = "if they come from the env id, use KernelMDP-v0"


def make_mdp(
    *,
    mdp: KernelMDP | None = None,
    transitions: ArrayLike | None = None,
    rewards: ArrayLike | None = None,
    reward_seed: int | None = None,
    initial_state: ArrayLike | None = None,
    **kwargs: Any,
) -> KernelMDP:
    """Return the MDP that an env's arguments specify.

    Args:
        mdp: an existing MDP.
        transitions: without `mdp`, the transitions of a new MDP. Without either, the MDP is drawn.
        rewards: the rewards, of shape [S, A] or [H, S, A]. Required with `transitions`.
        reward_seed: instead of `rewards`, a seed for `KernelMDP.draw_rewards`.
        initial_state: a state, or a distribution of shape [S].
        **kwargs: passed to `KernelMDP` with `transitions`, and otherwise to `draw_mdp`.

    Raises:
        ValueError: if arguments are invalid or mutually exclusive.
    """
    if rewards is not None and reward_seed is not None:
        raise ValueError("pass rewards or reward_seed, not both")
    if mdp is not None:
        if kwargs or transitions is not None:
            raise ValueError(f"arguments that conflict with mdp: {', '.join(kwargs) or 'transitions'}; {_ENV_ID_HINT}")
    elif transitions is not None:
        if rewards is None:
            raise ValueError("rewards is required with transitions")
        if conflicts := ", ".join(name for name in _DRAW_ARGUMENTS if name in kwargs):
            raise ValueError(f"arguments that conflict with transitions: {conflicts}; {_ENV_ID_HINT}")
        mdp = KernelMDP(rewards, transitions, **kwargs)
    elif "features" in kwargs:
        raise ValueError("features requires transitions and rewards; the features of a drawn MDP are its grid points")
    else:
        mdp = draw_mdp(**kwargs)

    if reward_seed is not None:
        rewards = mdp.draw_rewards(reward_seed)
    if rewards is not None:
        mdp = mdp.with_rewards(rewards)
    return mdp if initial_state is None else mdp.with_initial_state(initial_state)


class KernelMDPEnv(gym.Env):
    """A finite episodic MDP whose rewards and transitions are smooth under a kernel (Kayal, 2025, chapter 5).

    An observation is the number of steps taken and the state, in `MultiDiscrete([H + 1, S])`. An action is in
    `Discrete(A)`, and its reward is r_h(s, a). Step H terminates the episode.

    Args:
        hide_reward: if true, every reward is 0, and `render` omits r.
        render_mode: "rgb_array" or None.
        **kwargs: passed to `make_mdp`.

    Attributes:
        mdp: the `KernelMDP` that the env simulates.

    >>> env = gym.make("KernelMDP-SE-v0", instance_seed=3, initial_state=20)
    >>> env.reset(seed=0)
    (array([ 0, 20]), {})
    """

    metadata = _METADATA

    def __init__(self, *, hide_reward: bool = False, render_mode: str | None = None, **kwargs: Any) -> None:
        if render_mode is not None and render_mode not in _METADATA["render_modes"]:
            raise make_name_error("render mode", render_mode, _METADATA["render_modes"])
        self.render_mode = render_mode
        self.hide_reward = check_boolean("hide_reward", hide_reward)
        self.mdp = make_mdp(**kwargs)
        self.observation_space = MultiDiscrete([self.mdp.horizon + 1, self.mdp.n_states])
        self.action_space = Discrete(self.mdp.n_actions)
        self._elapsed_steps = 0
        self._state: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, Infos]:
        """Sample an initial state, and return the observation and an empty info. `seed` does not change the MDP."""
        super().reset(seed=seed)
        self._elapsed_steps = 0
        self._state = int(self.mdp.sample_initial_states(self.np_random.random()))
        return np.array((0, self._state)), {}

    def step(self, action: int | np.integer | np.ndarray) -> tuple[np.ndarray, float, bool, bool, Infos]:
        """Apply `action`, and return the observation, reward, termination, truncation and an empty info.

        Raises:
            ResetNeeded: before the first `reset`, or after step H.
            ValueError: if `action` is not one integer from 0 to A - 1.
        """
        mdp = self.mdp
        if self._state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self._elapsed_steps == mdp.horizon:
            raise gym.error.ResetNeeded(f"the episode ended after {mdp.horizon} steps; call reset()")
        if not (isinstance(action, int | np.integer) and 0 <= action < mdp.n_actions):
            if np.size(action) != 1:
                raise ValueError(f"expected one action, got shape {np.shape(action)}")
            action = check_indices("action", action, mdp.n_actions).item()
        reward, state = mdp.sample_transitions(self._elapsed_steps, self._state, int(action), self.np_random.random())
        self._elapsed_steps += 1
        self._state = int(state)
        observation = np.array((self._elapsed_steps, self._state))
        return observation, 0.0 if self.hide_reward else float(reward), self._elapsed_steps == mdp.horizon, False, {}

    def render(self) -> Any:
        """Return an RGB image of r, and of P from the current state, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        return render_frame(self.mdp, self._elapsed_steps, self._state or 0, self.hide_reward)


class KernelMDPVectorEnv(FixedHorizonVectorEnv):
    """A vector env that steps copies of one `KernelMDPEnv` with array operations.

    Args:
        num_envs: the number of sub-environments.
        autoreset_mode: a member of `AutoresetMode`, or its value.
        **kwargs: the arguments of `KernelMDPEnv`.

    >>> gym.make_vec("KernelMDP-SE-v0", num_envs=64).reset(seed=0)[0].shape
    (64, 2)
    """

    metadata = _METADATA

    def __init__(
        self, num_envs: int = 1, *, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **kwargs: Any
    ) -> None:
        env = KernelMDPEnv(**kwargs)
        self.mdp, self.hide_reward, self.render_mode = env.mdp, env.hide_reward, env.render_mode
        super().__init__(num_envs, self.mdp.horizon, env.observation_space, env.action_space, autoreset_mode)
        self._states = np.zeros(self.num_envs, dtype=np.int64)

    def render(self) -> Any:
        """Return a tuple with the RGB image of each sub-environment, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        states = self._states.tolist()
        return tuple(render_frame(self.mdp, self.elapsed_steps, state, self.hide_reward) for state in states)

    def _reset_envs(self) -> tuple[np.ndarray, Infos]:
        self._states = self.mdp.sample_initial_states(self.np_random.random(self.num_envs))
        return self._make_observations(0), {}

    def _step_envs(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, Infos]:
        actions = check_indices("action", actions, self.mdp.n_actions)
        uniforms = self.np_random.random(self.num_envs)
        rewards, self._states = self.mdp.sample_transitions(self.elapsed_steps, self._states, actions, uniforms)
        observations = self._make_observations(self.elapsed_steps + 1)
        return observations, np.zeros(self.num_envs) if self.hide_reward else rewards, {}

    def _make_observations(self, step: int) -> np.ndarray:
        observations = np.full((self.num_envs, 2), step)
        observations[:, 1] = self._states
        return observations
