"""The sweep runner's overhead and its speedup on two cores, on Figure 5.2's runs for one kernel.

A plain loop would take the time of the runs and of one Python startup. All other wall time is overhead: validating the
sweep, starting a worker, locking, and saving results. Tables and figures are excluded.

Usage: python benchmarks/sweep_speed.py [--seeds N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from exploregym._utils.array_files import load_arrays
from exploregym.experiments.result_store import RESULT_FILE, RESULT_FORMAT, RESULT_VERSION

SWEEP_SCRIPT = """
from exploregym.experiments import run_sweep, thesis_sweep
sweep = thesis_sweep("reward-free").narrow(["main"], ["SE"], seeds={seeds})
assert not run_sweep(sweep, ".", jobs={jobs}, report=False).failed
"""


def time_script(script):
    """Return the wall time of `script` in a new process, and the duration of each run that it saved, in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)
        wall_seconds = time.perf_counter() - start_time
        paths = Path(directory).rglob(RESULT_FILE)
        return wall_seconds, [load_arrays(path, RESULT_FORMAT, RESULT_VERSION)[0]["seconds"] for path in paths]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    seed_count = parser.parse_args().seeds
    startup_seconds, _ = time_script("import exploregym.baselines.reward_free.planning")
    serial_seconds, serial_runs = time_script(SWEEP_SCRIPT.format(seeds=seed_count, jobs=1))
    print(f"one process: {len(serial_runs)} runs in {serial_seconds:.1f} s, {sum(serial_runs):.1f} s inside them")
    print(f"Python startup: {startup_seconds:.1f} s")
    print(f"overhead: {serial_seconds / (sum(serial_runs) + startup_seconds) - 1:.1%} (target: under 5%)", flush=True)
    parallel_seconds, parallel_runs = time_script(SWEEP_SCRIPT.format(seeds=seed_count, jobs=2))
    speedup = serial_seconds / parallel_seconds
    print(f"two processes: {parallel_seconds:.1f} s, {speedup:.2f} times as fast (target: at least 1.7)")
    print(f"a run takes {sum(parallel_runs) / sum(serial_runs):.2f} times as long in parallel with another")


if __name__ == "__main__":
    main()
