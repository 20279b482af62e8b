import errno
import gc
import os
import resource
import signal

import gymnasium as gym
import pytest
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from exploregym.baselines.ppo import Run, configure, evaluate, train
from exploregym.bonuses import load_bonus

TASK = "MiniGrid-Empty-5x5-v0"
SMALL_PPO = {"n_envs": 2, "n_steps": 32, "batch_size": 32, "n_epochs": 1}  # 64 frames per rollout


class CallAtFrame(BaseCallback):
    def __init__(self, frames, function):
        super().__init__()
        self.frames, self.function = frames, function

    def _on_step(self):
        if self.num_timesteps == self.frames:
            self.function()
        return True


def raise_error():
    raise RuntimeError("injected")


def test_schedules_end_with_last_rollout(tmp_path):
    settings = SMALL_PPO | {"learning_rate": "lin_0.004", "clip_range": "lin_0.2", "beta": "lin_1.0"}
    model = train(configure(TASK, frames=200, settings=settings), tmp_path)
    progress = Run(tmp_path).progress()
    assert progress["train/learning_rate"].dropna().tolist() == pytest.approx([0.003, 0.002, 0.001])
    assert progress["intrinsic/beta"].tolist() == pytest.approx(
        [1 - (frames - 2) / 256 for frames in progress["frames"]]
    )
    assert (model.num_timesteps, model.policy.optimizer.param_groups[0]["lr"]) == (256, 0)


@pytest.mark.parametrize(("frames", "expected"), [(200, [0, 0, 1, 1]), (210, [0, 0, 0, 1]), (256, [0, 0, 0, 1])])
def test_pretraining_ends_at_rollout_boundary(tmp_path, frames, expected):
    train(configure(TASK, "count", frames=frames, settings=SMALL_PPO | {"pretrain": 0.625}), tmp_path)
    progress = Run(tmp_path).progress()
    assert progress["intrinsic/task_weight"].tolist() == expected
    assert progress["intrinsic/beta"].astype(bool).tolist() == [not weight for weight in expected]


def test_nested_bonuses_get_distinct_seeds_from_run_seed():
    def list_seeds(seed):
        nested = ["rnd", {"name": "product", "bonuses": ["rnd", "count", {"name": "icm", "seed": 5}]}]
        outer, product = configure(TASK, "sum", seed=seed, settings={"bonus.bonuses": nested}).reward.bonus["bonuses"]
        return [bonus.get("seed") for bonus in (outer, *product["bonuses"])]

    assert list_seeds(1) == list_seeds(1)
    assert list_seeds(1)[2:] == [None, 5]
    assert len({*list_seeds(1)[:2], *list_seeds(2)[:2]}) == 4


def test_run_stored_without_nested_seeds_resumes(tmp_path):
    settings = SMALL_PPO | {"bonus.bonuses": ["rnd", "count"]}
    config = configure(TASK, "sum", frames=64, seed=3, settings=settings)
    reward = config.reward.model_copy(update={"bonus": config.reward.bonus | {"bonuses": ["rnd", "count"]}})
    train(config.model_copy(update={"reward": reward}), tmp_path)
    assert (
        train(configure(TASK, "sum", frames=128, seed=3, settings=settings), tmp_path, resume=True).num_timesteps == 128
    )
    assert load_bonus(tmp_path / "bonus.safetensors").spec()["bonuses"][0]["seed"] == 0


@pytest.mark.parametrize("env_id", [TASK, "CartPole-v1"])
def test_nested_diayn_trains_and_evaluates(tmp_path, env_id):
    settings = SMALL_PPO | {"bonus.bonuses": [{"name": "diayn", "skills": 3}, "rnd"]}
    model = train(configure(env_id, "sum", frames=64, settings=settings), tmp_path)
    assert model.observation_space["skill"].n == 3
    assert len(evaluate(tmp_path, 2, skill=2).returns) == 2


@pytest.mark.parametrize("frames", [70, 256])
@pytest.mark.parametrize(("signal_number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_signal_is_raised_after_saving_current_update(tmp_path, request, signal_number, error, frames):
    original_handler = signal.signal(signal_number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal_number, original_handler))
    callback = CallAtFrame(frames, lambda: signal.raise_signal(signal_number))
    with pytest.raises(error):
        train(configure(TASK, frames=256, settings=SMALL_PPO), tmp_path, callbacks=[callback])
    assert signal.getsignal(signal_number) is signal.default_int_handler
    evaluation = evaluate(tmp_path, 1)
    assert evaluation.trained_frames == max(128, frames)
    assert ("unfinished: this model has 128 of 256 frames" in str(evaluation)) == (frames < 256)


def test_run_without_checkpoint_restarts_and_discards_its_logs(tmp_path):
    config = configure(TASK, frames=256, settings=SMALL_PPO)
    (tmp_path / ".0123abcd-config.yml").touch()  # left by a kill during the first write
    with pytest.raises(RuntimeError):
        train(config, tmp_path, resume=True, callbacks=[CallAtFrame(140, raise_error)])
    with pytest.raises(FileNotFoundError, match="unfinished and has no checkpoint"):
        evaluate(tmp_path)
    train(config, tmp_path, resume=True)
    assert Run(tmp_path).progress()["frames"].tolist() == [64, 128, 192, 256]
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Scalars("time/fps")] == [64, 128, 192, 256]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("max_bytes", [100, 1800, 100_000], ids=["progress", "tensorboard", "model"])
def test_failed_write_raises_one_error_and_keeps_checkpoint(tmp_path, max_bytes):
    config, limits = configure(TASK, frames=256, settings=SMALL_PPO), resource.getrlimit(resource.RLIMIT_FSIZE)
    callback = CallAtFrame(140, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1])))
    try:
        with pytest.raises(OSError, match=f"cannot write to {tmp_path}: {os.strerror(errno.EFBIG)}"):
            train(config, tmp_path, checkpoint_seconds=0, callbacks=[callback])
        gc.collect()  # finalises any file that was left open
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["checkpoint-000000000128"]
    train(config, tmp_path, resume=True)
    assert Run(tmp_path).progress()["frames"].tolist() == [64, 128, 192, 256]


def test_gif_of_env_without_render_mode_is_rejected(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "NoRender-v0", lambda: gym.make("FrozenLake-v1").unwrapped, max_episode_steps=9
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    train(configure(spec.id, frames=64, settings=SMALL_PPO), tmp_path)
    with pytest.raises(ValueError, match="cannot make NoRender-v0 with render_mode='rgb_array'"):
        evaluate(tmp_path, 1, gif=tmp_path / "episodes.gif")
    assert not list(tmp_path.glob("*.gif"))


def test_resume_names_first_difference(tmp_path):
    train(configure(TASK, frames=64, settings=SMALL_PPO), tmp_path)
    with pytest.raises(ValueError, match=r"its gamma is 0\.99, not 0\.5"):
        train(configure(TASK, frames=64, settings=SMALL_PPO | {"gamma": 0.5}), tmp_path, resume=True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: content.update(version=3), "format version 3"),
        (lambda content: content.pop("seed"), "corrupt"),
        (lambda content: content["hyperparams"].pop("callback"), "corrupt: .*callback"),
        (lambda content: content["hyperparams"].update(gamma=2), "corrupt: gamma"),
        (lambda content: content["hyperparams"].update(monitor_kwargs={}), "unsupported entry monitor_kwargs"),
    ],
)
def test_invalid_stored_config_is_rejected(tmp_path, edit, message):
    Run(tmp_path).write_config(configure(TASK), "cpu")
    content = yaml.safe_load((tmp_path / "config.yml").read_text())
    edit(content)
    (tmp_path / "config.yml").write_text(yaml.safe_dump(content))
    with pytest.raises(ValueError, match=message):
        Run(tmp_path).read_config()


def test_setting_that_cannot_be_stored_is_rejected():
    with pytest.raises(ValueError, match=r"policy_kwargs\.activation_fn must be plain data"):
        configure(TASK, settings={"policy_kwargs.activation_fn": object})


def test_automatic_beta_is_stored_as_none(tmp_path):
    config = configure("CartPole-v1", "simhash", frames=64, settings=SMALL_PPO | {"beta": "auto"})
    train(config, tmp_path)
    assert config.reward.beta is None
    assert Run(tmp_path).read_config().reward == config.reward
