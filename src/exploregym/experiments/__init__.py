"""Sweeps, which run every method on every task with every seed and report the results; and the thesis's own."""

lazy from exploregym.experiments.runner import run_sweep
lazy from exploregym.experiments.schema import load_sweep, thesis_sweep
lazy from exploregym.experiments.sweep import Sweep

__all__ = ["Sweep", "load_sweep", "run_sweep", "thesis_sweep"]
