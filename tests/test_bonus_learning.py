"""The harness behind the published learning tables, in benchmarks/."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from filelock import FileLock

from exploregym.baselines.ppo import train


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module("bonus_learning")


def make_case(*arguments, **fields):
    return import_module("bonus_learning_cases").Case(*arguments, **fields)


def test_runs_are_resumed_and_compared_with_the_baseline(harness, monkeypatch, tmp_path, capsys):
    calls = []

    def measure_run(case, seed):
        calls.append((case.bonus, seed, case.settings))
        return {"score": seed + (10 if case.bonus == "none" else 0)}

    monkeypatch.setattr(harness, "measure_run", measure_run, raising=False)
    case = make_case("T", "T-v0", 1000, measure="bonus_learning.measure_run", seed_count=3)
    monkeypatch.setattr(harness, "SECTIONS", {"harm": [case, replace(case, bonus="none")]})
    for arguments in ["--seeds", "0-1"], ["--report"], [], ["--set", "bonus.bits=4", "--seeds", "2"], []:
        harness.main([*arguments, "--results", str(tmp_path)])
    assert calls == [
        *((bonus, seed, {}) for seed in range(3) for bonus in (None, "none")),
        (None, 2, {"bonus.bits": 4}),
    ]
    # The half-width is t(0.975, 4 degrees of freedom) * sqrt(2 / 3) = 2.27.
    expected_row = "| T | 1k | default | 1.00 ± 1.00 (3) | 11.0 ± 1.00 (3) | -10.0 (-12.3 to -7.73) | **lower** |"
    assert expected_row in capsys.readouterr().out


def test_locked_run_is_skipped(harness, tmp_path):
    case = make_case("T", "T-v0", 1000)
    with FileLock(tmp_path / "locks" / f"{harness.get_result_path(tmp_path, case, 0).stem}.lock"):
        assert harness.execute_run(tmp_path, False, (case, 0)) == "locked"


def test_run_stops_at_its_target_and_is_scored_in_the_original_units(harness, monkeypatch, tmp_path):
    runs, models = import_module("learning_runs"), []
    monkeypatch.setattr(runs, "train", lambda *arguments, **options: models.append(train(*arguments, **options)))
    settings = {"env_kwargs.size": 2, "n_envs": 2, "n_steps": 32, "batch_size": 64, "learning_rate": 0.01}
    case = make_case("T", "DeepSea-v0", 6400, "none", settings, target=0.9, episodes=40, reward_scale=3)
    assert harness.execute_run(tmp_path, False, (case, 0)) == "finished"
    record = json.loads(harness.get_result_path(tmp_path, case, 0).read_text())
    *earlier_evaluations, (frames, score) = record["evaluations"]
    assert frames == record["frames_to_target"] < 6400
    assert max(score for _, score in earlier_evaluations) < 0.9 <= score == record["score"] < 0.991
    env = models[0].get_vec_normalize_env().venv
    env.reset()
    assert env.step([0, 1])[1].sum() == pytest.approx(3 * -0.005)  # one of the two actions moves right
