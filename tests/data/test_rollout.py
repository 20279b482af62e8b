"""The rollout's transitions against a list kept step by step."""

import pickle

import numpy as np
import pytest

from exploregym.data import Rollout, Transitions, resolve_observation_spec, resolve_space_spec
from exploregym.data.tiles import TileArray
from exploregym.sb3 import make_minigrid
from exploregym.sb3.recording import add_vec_step


@pytest.mark.parametrize("observation", ["grid", "rgb"])
@pytest.mark.parametrize("step_count", [1, 7, 21])
def test_transitions_end_on_final_observations_for_any_capacity(observation, step_count, monkeypatch):
    monkeypatch.setattr("exploregym.data.rollout.MAX_BATCH_BYTES", 2**16)
    env = make_minigrid("MiniGrid-DoorKey-8x8-v0", 3, seed=0, observation=observation, max_steps=5)
    rollout = Rollout(resolve_observation_spec(env), resolve_space_spec(env.action_space), step_count, 3)
    observations, starts, expected, batches = env.reset(), [True] * 3, [], []
    rollout.start(observations)
    for actions in np.random.default_rng(0).integers(3, size=(21, 3)):
        next_observations, rewards, dones, infos = env.step(actions)
        for i, info in enumerate(infos):
            final_observation = info.get("terminal_observation", next_observations[i])
            expected.append((observations[i].ravel(), actions[i], final_observation.ravel(), 10 + i, starts[i], i == 2))
        add_vec_step(rollout, actions, next_observations, rewards, dones, infos)
        np.testing.assert_array_equal(rollout.truncations[rollout.size - 1], dones)
        assert not rollout.terminations.any()
        observations, starts = next_observations, dones
        if rollout.is_full:
            batches += rollout.iterate_transitions(0, np.arange(10, 13))
            rollout = rollout.create_next()
    actual = Transitions.concatenate(batches)
    actual = actual._replace(actions=actual.actions.view(np.int64).ravel())
    for actual_column, expected_column in zip(actual[:6], zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(actual_column, expected_column)


@pytest.mark.parametrize("channels_first", [False, True])
def test_tile_array_is_lossless(channels_first):
    shape = (3, 2, 6, 32, 40) if channels_first else (3, 2, 32, 40, 6)
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    stored = TileArray(shape, channels_first)
    for step, batch in enumerate(images):
        stored[step] = batch
    np.testing.assert_array_equal(stored, images, strict=True)


def test_rgb_views_are_stored_as_tile_ids():
    env = make_minigrid("MiniGrid-DoorKey-5x5-v0", 8, seed=0, observation="rgb")
    rollout = Rollout(resolve_observation_spec(env), resolve_space_spec(env.action_space), 64, 8)
    rollout.start(env.reset())
    for actions in np.random.default_rng(0).integers(7, size=(64, 8)):
        add_vec_step(rollout, actions, *env.step(actions))
    assert len(pickle.dumps(rollout.observations)) < 512 * 56 * 56 * 3 / 40
