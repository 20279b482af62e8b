"""Runs that commit 30bba5a stored still open, predict, evaluate and resume.

That commit's `train` wrote each archive in fixtures/v1/run, with the settings in its config.yml; the TensorBoard files
were removed. `unfinished` was interrupted after its third checkpoint. The same code recorded the `.npz` beside each
archive: six observations with the policy's outputs, the metrics, a deterministic evaluation, and for each parameter w
the row `sum(w^2), sum(w * exp_avg), sum(w^2 * exp_avg_sq), step`, which does not depend on its name or layout.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from exploregym._utils.array_files import strip_prefix
from exploregym.baselines.ppo import Run, configure, evaluate, train
from exploregym.bonuses import load_bonus
from exploregym.sb3 import ExplorationMetrics, FastPPO

FIXTURES = Path(__file__).parents[2] / "fixtures/v1/run"
SMALL_PPO = {"n_envs": 2, "n_steps": 32, "batch_size": 32, "n_epochs": 1}


@pytest.fixture(params=["grid", "rgb", "vector", "unfinished"])
def name(request):
    return request.param


@pytest.fixture
def directory(name, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", tmp_path / name)
    return tmp_path / name


@pytest.fixture
def expected(name):
    with np.load(FIXTURES / f"{name}.npz") as arrays:
        return dict(arrays)


def find_file(directory, file_name):
    (path,) = directory.rglob(file_name)
    return path


def summarize_optimizer(policy):
    rows = []
    for parameter in policy.parameters():
        state, weights = policy.optimizer.state[parameter], parameter.detach().double()
        terms = weights**2, weights * state["exp_avg"], weights**2 * state["exp_avg_sq"]
        rows.append([*(term.sum().item() for term in terms), float(state["step"])])
    return sorted(rows)


@pytest.mark.parametrize("algorithm", [PPO, FastPPO])
def test_model_matches_recorded_outputs_and_moments(directory, expected, algorithm):
    model = algorithm.load(find_file(directory, "model.zip"), device="cpu")
    observations, _ = model.policy.obs_to_tensor(strip_prefix("observation", expected) or expected["observation"])
    with torch.no_grad():
        for action, probabilities in enumerate(expected["probabilities"].T):
            values, log_probs, _ = model.policy.evaluate_actions(observations, torch.full((6,), action))
            np.testing.assert_allclose(log_probs.exp(), probabilities, atol=1e-5)
            np.testing.assert_allclose(values, expected["values"], atol=1e-5)
    np.testing.assert_allclose(summarize_optimizer(model.policy), sorted(expected["moments"].tolist()), atol=1e-12)
    assert (model.num_timesteps, model.lr_schedule(0.5)) == (expected["frames"], expected["learning_rate"])


def test_metrics_match_recorded_counts(directory, expected):
    metrics = ExplorationMetrics()
    metrics.restore(find_file(directory, "metrics.safetensors"))
    assert metrics.observation_coverage == expected["observation_coverage"]
    assert metrics.discoveries == expected["discoveries"].tolist()
    np.testing.assert_array_equal(metrics.footprints.visits if metrics.footprints else [], expected["visits"])


def test_evaluation_matches_recorded_episodes(name, directory, expected):
    evaluation = evaluate(directory, 4, deterministic=True, skill=1 if name == "unfinished" else None)
    np.testing.assert_allclose(evaluation.returns, expected["returns"])
    np.testing.assert_array_equal(evaluation.lengths, expected["lengths"])


def make_config(name):
    """Return the fixture's config, with one more rollout if the run is finished."""
    small_network, env_id = SMALL_PPO | {"policy_kwargs.net_arch": [8]}, "MiniGrid-Empty-5x5-v0"
    match name:
        case "grid":
            return configure(env_id, frames=16384 + 2048, seed=1)
        case "rgb":
            return configure(env_id, "count", observation="rgb", frames=128 + 64, seed=3, settings=small_network)
        case "vector":
            return configure("CartPole-v1", frames=256 + 64, seed=4, settings=small_network)
    settings = SMALL_PPO | {"learning_rate": "lin_0.001", "levels": 2, "bonus.skills": 3}
    return configure(env_id, "diayn", "thesis", frames=512, seed=2, settings=settings)


def test_resume_continues_optimizer_and_logs(name, directory, expected):
    config, previous_rows = make_config(name), Run(directory).progress().query(f"frames <= {expected['frames']}")
    model = train(config, directory, resume=True)

    assert model.num_timesteps == config.frames
    steps = {row[-1] for row in summarize_optimizer(model.policy)}
    assert steps == {expected["moments"][0, -1] * config.frames / expected["frames"]}
    progress = Run(directory).progress()
    assert progress.head(len(previous_rows))[previous_rows.columns].equals(previous_rows)
    assert progress["frames"].iloc[-1] == config.frames
    assert load_bonus(directory / "bonus.safetensors").name == Run(directory).read_config().bonus
    assert not list(directory.glob("checkpoint-*"))
    if name == "rgb":
        assert Run(directory).progress()["exploration/observation_coverage"].is_monotonic_increasing
