"""Observation types and layouts, resolved from envs and their wrappers."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from minigrid.wrappers import (
    FullyObsWrapper,
    ImgObsWrapper,
    OneHotPartialObsWrapper,
    RGBImgObsWrapper,
    RGBImgPartialObsWrapper,
    ViewSizeWrapper,
)
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from exploregym.data import SpaceCodec, declare_observation, resolve_observation_spec, resolve_space_spec
from exploregym.envs import MiniGridVectorEnv
from exploregym.sb3 import make_minigrid

pytestmark = pytest.mark.filterwarnings("ignore:Treating image space as channels-last")
ENV_ID = "MiniGrid-DoorKey-8x8-v0"
IMAGES = {
    "view": (lambda: gym.make(ENV_ID), "grid"),
    "view_3": (lambda: gym.make(ENV_ID, agent_view_size=3), "grid"),
    "view_5": (lambda: ViewSizeWrapper(gym.make(ENV_ID), 5), "grid"),
    "view_33": (lambda: gym.make(ENV_ID, agent_view_size=33), "grid"),
    "one_hot": (lambda: OneHotPartialObsWrapper(gym.make(ENV_ID)), "grid"),
    "map": (lambda: FullyObsWrapper(gym.make(ENV_ID)), "grid"),
    "map_24": (lambda: FullyObsWrapper(gym.make(ENV_ID, size=24, agent_view_size=3)), "grid"),
    "map_7x3": (lambda: FullyObsWrapper(gym.make("MiniGrid-KeyCorridorS3R1-v0")), "grid"),
    "rgb_24": (lambda: RGBImgPartialObsWrapper(gym.make(ENV_ID, size=24, agent_view_size=3)), "tile_ids"),
    "rgb_map": (lambda: RGBImgObsWrapper(gym.make("MiniGrid-KeyCorridorS3R1-v0")), "tile_ids"),
    "rgb_small_tiles": (lambda: RGBImgPartialObsWrapper(gym.make(ENV_ID), 4), "pixels"),
}


def make_image_env(name):
    return ImgObsWrapper(IMAGES[name][0]())


def wrap_like_sb3(env):
    return BaseAlgorithm._wrap_env(env, verbose=0)


class BoxEnv(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape, high=255, dtype=np.uint8):
        self.observation_space = spaces.Box(0, high, shape, dtype)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}


@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.parametrize("stack", [None, "sb3", "sb3_first", "gymnasium"])
def test_minigrid_image_is_stored_channels_last_with_latest_frame_last(name, stack):
    frame = make_image_env(name).reset(seed=0)[0]
    if stack == "gymnasium":
        env = DummyVecEnv([lambda: FrameStackObservation(make_image_env(name), 4, padding_type="zero")])
    else:
        env = DummyVecEnv([partial(make_image_env, name)])
        env = VecFrameStack(env, 4, "first" if stack == "sb3_first" else None) if stack else env
    env = wrap_like_sb3(env)
    env.seed(0)
    observations, codec = env.reset(), resolve_observation_spec(env)
    assert (codec.parts[0].kind, codec.parts[0].frame_stack) == (IMAGES[name][1], 4 if stack else 1)
    rows = codec.pack(observations, 1)
    expected = np.concatenate([0 * frame] * (3 if stack else 0) + [frame], axis=-1)
    np.testing.assert_array_equal(codec.values(rows, 0)[0], expected, strict=True)
    np.testing.assert_array_equal(codec.unpack(rows), observations, strict=True)
    assert SpaceCodec.from_json(codec.to_json()).to_json() == codec.to_json()


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make_image_env("rgb_24"),
        lambda: gym.vector.SyncVectorEnv([partial(make_image_env, "rgb_24")]),
        lambda: gym.vector.AsyncVectorEnv([partial(make_image_env, "rgb_24")], context="fork"),
        lambda: SubprocVecEnv([partial(make_image_env, "rgb_24")], "fork"),
        lambda: MiniGridVectorEnv(ENV_ID, 2, observation="rgb", agent_view_size=3),
        lambda: make_minigrid(ENV_ID, 2, observation="rgb", agent_view_size=3),
    ],
    ids=["single", "sync", "async", "subprocess", "simulator", "simulator_sb3"],
)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_env_interface_resolves_same_type(make_env):
    env = make_env()
    assert str(resolve_observation_spec(env)) == "tile_ids of uint8 (24, 24, 3)"
    env.reset()  # its workers are still running
    env.close()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (BoxEnv((4, 84, 84)), "pixels of uint8 (84, 84, 4)"),
        (BoxEnv((16, 16, 3)), "pixels of uint8 (16, 16, 3)"),
        (BoxEnv((32, 32, 1), 1, np.float32), "pixels of float32 (32, 32, 1)"),
        (BoxEnv((10, 10, 4), 1, bool), "grid of bool (10, 10, 4)"),
        (BoxEnv((7, 7, 3)), "grid of uint8 (7, 7, 3)"),
        (BoxEnv((2, 3, 4)), "vector of uint8 (2, 3, 4)"),
        (declare_observation(BoxEnv((5, 5, 3)), "grid"), "grid of uint8 (5, 5, 3)"),
        (declare_observation(BoxEnv((9, 9, 9)), "vector"), "vector of uint8 (9, 9, 9)"),
        (declare_observation(BoxEnv((12, 8, 9)), "grid", channels_first=True), "grid of uint8 (8, 9, 12)"),
    ],
)
def test_other_envs_follow_declaration_or_space(env, expected):
    assert str(resolve_observation_spec(env)) == expected
    if "vector" not in expected:
        vec_env = wrap_like_sb3(env)
        vec_env.seed(0)
        rows = resolve_observation_spec(vec_env).pack(vec_env.reset(), 1)
        np.testing.assert_array_equal(rows, resolve_observation_spec(env).pack(env.reset(seed=0)[0], None))


@pytest.mark.parametrize("name", ["view", "rgb_24"])
def test_unvectorized_frame_stack_is_resolved(name):
    image = resolve_observation_spec(FrameStackObservation(make_image_env(name), 3)).parts[0]
    assert (image.kind, image.frame_stack, image.shape[2]) == (IMAGES[name][1], 3, 9)


@pytest.mark.parametrize(
    ("wrapper_class", "expected"),
    [
        (ImgObsWrapper, "grid of uint8 (7, 7, 3)"),
        (FullyObsWrapper, "grid of uint8 (8, 8, 3)"),
        (RGBImgPartialObsWrapper, "tile_ids of uint8 (56, 56, 3)"),
    ],
)
@pytest.mark.filterwarnings("ignore:the batched simulator")
def test_make_minigrid_applies_minigrid_wrappers_to_dict_observations(wrapper_class, expected):
    envs = make_minigrid(ENV_ID, 2, wrapper_class=wrapper_class), make_minigrid(lambda: wrapper_class(gym.make(ENV_ID)))
    assert [str(resolve_observation_spec(env)) for env in envs] == [expected] * 2


def test_resized_rgb_view_is_not_tiled():
    space = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    env = TransformObservation(make_image_env("rgb_24"), lambda image: image[::2, ::2], space)
    assert resolve_observation_spec(env).parts[0].kind == "pixels"


def test_unknown_declaration_names_nearest_type():
    with pytest.raises(ValueError, match="nearest: pixels"):
        declare_observation(BoxEnv((5, 5, 3)), "pixel")


def test_nested_space_round_trips():
    choices = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[5, 7]])])
    space = spaces.Dict(choices=choices, image=spaces.Box(0, 255, (3, 8, 8), np.uint8), vector=spaces.Box(-1, 1, (2,)))
    batched_space = gym.vector.utils.batch_space(space, 5)
    batched_space.seed(0)
    batch, codec = batched_space.sample(), resolve_space_spec(space)
    rows = codec.pack(batch, 5)
    assert data_equivalence(codec.unpack(rows), batch, exact=True)
    assert codec.values(rows, 1).max() < 3
