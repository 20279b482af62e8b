import gymnasium as gym
import numpy as np
import pytest
from bonus_helpers import collect_bonuses
from gymnasium.wrappers import FilterObservation, FrameStackObservation, TransformObservation
from minigrid.core.actions import Actions
from minigrid.core.world_object import Key
from minigrid.wrappers import (
    FullyObsWrapper,
    ImgObsWrapper,
    OneHotPartialObsWrapper,
    RGBImgObsWrapper,
    RGBImgPartialObsWrapper,
)
from minigrid_reference import make_reference_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from exploregym.bonuses import Encounters, load_bonus
from exploregym.data import declare_observation
from exploregym.sb3 import VecIntrinsicReward, make_minigrid
from exploregym.wrappers import IntrinsicReward

ENV_ID = "MiniGrid-DoorKey-6x6-v0"


def test_bonuses_match_worked_example():
    room = make_reference_env("MiniGrid-Empty-5x5-v0")
    env = IntrinsicReward(room, Encounters(view_weight=0.25))
    env.reset(seed=0)  # in a corner, facing the floor
    room.unwrapped.grid.set(1, 2, Key("red"))
    steps = [
        (Actions.left, 1.25),  # a wall
        (Actions.left, 0.25),  # a wall again, in a new view
        (Actions.left, 1.25),  # the key
        (Actions.done, 0),
        (Actions.pickup, 1.25),  # the floor, with the key carried
        (Actions.drop, 0),
    ]
    assert [env.step(action)[-1]["intrinsic_reward"] for action, _ in steps] == [bonus for _, bonus in steps]
    env.reset(seed=0)
    assert env.step(Actions.left)[-1]["intrinsic_reward"] == 1.25


def test_rgb_and_dict_observations_match_grid_views():
    def find_encounters(env):
        return collect_bonuses(IntrinsicReward(env, "encounters"), 600) >= 1

    expected = find_encounters(make_reference_env(ENV_ID))
    assert expected.sum() > 10
    np.testing.assert_array_equal(find_encounters(make_reference_env(ENV_ID, "rgb")), expected)
    np.testing.assert_array_equal(find_encounters(gym.make(ENV_ID)), expected)


def test_loaded_bonus_matches_saved_bonus(tmp_path):
    env = IntrinsicReward(make_reference_env(ENV_ID), Encounters(0.5, normalize=True))
    collect_bonuses(env, 50)
    env.bonus.save(tmp_path / "bonus")
    loaded_env = IntrinsicReward(make_reference_env(ENV_ID), load_bonus(tmp_path / "bonus"))
    np.testing.assert_array_equal(collect_bonuses(loaded_env, 50, 1), collect_bonuses(env, 50, 1))


def test_non_minigrid_env_raises():
    with pytest.raises(ValueError, match="use StateCount or SimHash"):
        IntrinsicReward(gym.make("CartPole-v1"), "encounters")


@pytest.mark.parametrize(
    "task", ["DoorKey-6x6", "LavaGapS7", "FourRooms", "MultiRoom-N6", "GoToDoor-5x5", "KeyCorridorS3R3"]
)
@pytest.mark.parametrize(
    "wrap",
    [
        FullyObsWrapper,
        RGBImgObsWrapper,
        lambda env: RGBImgPartialObsWrapper(env, 16),
    ],
)
def test_other_minigrid_images_raise(task, wrap):
    for seed in range(3):
        with pytest.raises(ValueError, match="use StateCount or SimHash"):
            collect_bonuses(IntrinsicReward(wrap(gym.make(f"MiniGrid-{task}-v0")), "encounters"), 1, seed)


def test_one_hot_map_raises():
    env = OneHotPartialObsWrapper(FullyObsWrapper(gym.make("MiniGrid-LavaGapS7-v0")))
    with pytest.raises(ValueError, match="use StateCount or SimHash"):
        collect_bonuses(IntrinsicReward(env, "encounters"), 1)


@pytest.mark.parametrize("view_size", [3, 7])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_one_hot_views_match_grid_views(view_size, frame_count):
    def compute_bonuses(encode, frame_count):
        views = DummyVecEnv([lambda: ImgObsWrapper(encode(gym.make(ENV_ID, agent_view_size=view_size)))])
        env = VecIntrinsicReward(VecFrameStack(views, frame_count), "encounters", beta=1, task_weight=0)
        env.seed(0)
        env.reset()
        return [env.step(actions)[1] for actions in np.random.default_rng(0).integers(6, size=(100, 1))]

    expected = compute_bonuses(gym.Wrapper, 1)
    np.testing.assert_array_equal(compute_bonuses(OneHotPartialObsWrapper, frame_count), expected)


def test_frames_that_the_env_stacks_need_a_declaration():
    space = gym.spaces.Box(0, 255, (7, 7, 6), np.uint8)
    env = TransformObservation(make_reference_env(ENV_ID), lambda view: np.tile(view, 2), space)
    with pytest.raises(ValueError, match="not 6: pass frame_stack to declare_observation"):
        IntrinsicReward(env, "encounters")
    envs = declare_observation(env, "grid", frame_stack=2), make_reference_env(ENV_ID)
    np.testing.assert_array_equal(*(collect_bonuses(IntrinsicReward(env, "encounters"), 100) for env in envs))


@pytest.mark.parametrize("observation", ["grid", "rgb"])
def test_stacked_frames_of_a_wider_view_are_accepted(observation):
    views = make_minigrid(ENV_ID, 4, seed=0, observation=observation, agent_view_size=9)
    env = VecIntrinsicReward(VecFrameStack(views, 2), "encounters")
    env.reset()
    assert all(info["intrinsic_reward"] > 0 for info in env.step(np.zeros(4, int))[3])


@pytest.mark.parametrize("observation", ["grid", "rgb"])
@pytest.mark.parametrize("view_size", [3, 7])
def test_vec_frame_stack_does_not_change_the_bonuses(observation, view_size):
    def compute_bonuses(wrap):
        views = make_minigrid(ENV_ID, 2, seed=0, observation=observation, agent_view_size=view_size, max_steps=40)
        env = VecIntrinsicReward(wrap(views), "encounters", beta=1, task_weight=0)
        env.reset()
        return [env.step(actions)[1] for actions in np.random.default_rng(0).integers(6, size=(100, 2))]

    np.testing.assert_array_equal(compute_bonuses(lambda env: VecFrameStack(env, 4)), compute_bonuses(lambda env: env))


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make_reference_env(ENV_ID),
        lambda: make_reference_env(ENV_ID, "rgb"),
        lambda: FilterObservation(gym.make(ENV_ID), ["image", "direction"]),
    ],
)
def test_gymnasium_frame_stack_does_not_change_the_bonuses(make_env):
    envs = FrameStackObservation(make_env(), 3), make_env()
    np.testing.assert_array_equal(*(collect_bonuses(IntrinsicReward(env, "encounters"), 100) for env in envs))
