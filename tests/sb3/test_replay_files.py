import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from exploregym.sb3.replay_files import restore_replay_buffer, save_replay_buffer

SPACE, ACTIONS = spaces.Box(0, 100, (1,)), spaces.Discrete(2)
BUFFERS = {
    "plain": lambda: ReplayBuffer(8, SPACE, ACTIONS, "cpu"),
    "dict": lambda: DictReplayBuffer(8, spaces.Dict(x=SPACE), ACTIONS, "cpu"),
    "n-step": lambda: NStepReplayBuffer(8, SPACE, ACTIONS, "cpu", n_steps=3, gamma=0.5),
}


def add_steps(buffer, values):
    for value in values:
        observations = [np.float32([[x]]) for x in (value, value + 1)]
        observations = [{"x": x} for x in observations] if isinstance(buffer, DictReplayBuffer) else observations
        buffer.add(*observations, np.array([value % 2]), np.array([value]), np.array([False]), [{}])


@pytest.mark.parametrize("step_count", [0, 5, 8, 11])
@pytest.mark.parametrize("name", BUFFERS)
def test_restored_buffer_gives_same_samples(tmp_path, name, step_count):
    original, restored = BUFFERS[name](), BUFFERS[name]()
    add_steps(original, range(step_count))
    save_replay_buffer(original, tmp_path / "replay.npz")
    restore_replay_buffer(restored, tmp_path / "replay.npz")
    assert (restored.pos, restored.full) == (original.pos, original.full)
    indices = np.arange(original.size())
    assert repr(restored._get_samples(indices)) == repr(original._get_samples(indices))


def test_n_step_return_stops_at_resume_and_bootstraps(tmp_path):
    original, restored = BUFFERS["n-step"](), BUFFERS["n-step"]()
    add_steps(original, [1, 2])
    save_replay_buffer(original, tmp_path / "replay.npz")
    restore_replay_buffer(restored, tmp_path / "replay.npz")
    add_steps(restored, [50, 51])
    sample = restored._get_samples(np.array([0]))
    assert (sample.rewards.item(), sample.next_observations.item(), sample.dones.item()) == (1 + 0.5 * 2, 3, 0)


def test_file_holds_only_filled_rows_and_detects_corruption(tmp_path):
    buffer, path = ReplayBuffer(10**6, SPACE, ACTIONS, "cpu"), tmp_path / "replay.npz"
    add_steps(buffer, [77])
    save_replay_buffer(buffer, path)
    assert path.stat().st_size < 10_000
    path.write_bytes(path.read_bytes().replace(np.float32(77).tobytes(), np.float32(78).tobytes()))
    with pytest.raises(ValueError, match="is corrupt"):
        restore_replay_buffer(buffer, path)
