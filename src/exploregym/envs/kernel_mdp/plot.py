"""Heat maps of an MDP's rewards and transitions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from exploregym.envs.kernel_mdp.mdp import KernelMDP
from exploregym.envs.kernel_mdp.validation import check_indices


def plot_mdp(mdp: KernelMDP, states: Sequence[int] = (0,), *, step: int = 0, hide_reward: bool = False) -> Figure:
    """Return a figure with heat maps of r(s, a) and P(s' | s, a), like Figure B.1 of Kayal (2025).

    Args:
        mdp: the MDP to plot.
        states: the states s that each get a panel of P.
        step: the step whose r and P are plotted, counted from 0.
        hide_reward: whether to omit the panel of r.

    Raises:
        ValueError: if `step` or a state is out of range.
    """
    check_indices("step", step, mdp.horizon)
    panels = [] if hide_reward else [("reward r(s, a)", "state s", mdp.get_rewards(step))]
    for state in check_indices("state", states, mdp.n_states):
        panels.append((f"P(s' | s = {state}, a)", "next state s'", mdp.get_transitions(step)[state].T))

    figure = Figure(figsize=(4 * len(panels), 3.2), dpi=100, layout="constrained")
    for axes, (title, y_label, table) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        figure.colorbar(axes.imshow(table, origin="lower", aspect="auto", interpolation="nearest"))
        axes.set(title=title, xlabel="action a", ylabel=y_label)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def render_frame(mdp: KernelMDP, elapsed_steps: int, state: int, hide_reward: bool) -> np.ndarray:
    """Return `plot_mdp` as uint8 of shape [height, width, 3], with a line at `state`."""
    figure = plot_mdp(mdp, [state], step=min(elapsed_steps, mdp.horizon - 1), hide_reward=hide_reward)
    figure.axes[0].axhline(state, color="white", linestyle="--")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3].copy()
