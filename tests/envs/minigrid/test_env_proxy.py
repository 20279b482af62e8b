"""`get_attr`, `set_attr` and `call` against `SyncVectorEnv` over minigrid."""

import gymnasium as gym
import numpy as np
import pytest
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj
from minigrid_reference import assert_identical, assert_same_rollout, generate_scripted_actions, make_reference_envs

from exploregym.envs import MiniGridVectorEnv

# One id for each task class. The WFC tasks need pattern images that minigrid's wheel omits.
IDS_BY_CLASS = {spec.entry_point: name for name, spec in gym.registry.items() if name.startswith("MiniGrid-")}
ENV_IDS = [env_id for env_id in IDS_BY_CLASS.values() if "WFC" not in env_id]


def make_pair(env_id="MiniGrid-DoorKey-5x5-v0", **kwargs):
    envs, reference = MiniGridVectorEnv(env_id, 2, **kwargs), make_reference_envs(env_id, 2, **kwargs)
    assert_identical(envs.reset(seed=0), reference.reset(seed=0))
    return envs, reference


def make_comparable(value):
    """Replace the objects that compare by identity with their contents."""
    match value:
        case np.random.Generator():
            return make_comparable(value.bit_generator.state)
        case Grid():
            return make_comparable(value.grid)
        case WorldObj():
            return value.encode(), make_comparable(value.contains)
        case np.ndarray() | list() | tuple():
            return [make_comparable(item) for item in value]
        case dict():
            return {key: make_comparable(item) for key, item in value.items()}
    return value


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_every_attribute_matches_or_raises(env_id):
    envs, reference = make_pair(env_id, observation="rgb", disable_env_checker=True)
    assert_same_rollout(envs, reference, 3)
    matched_names = set()
    for env, reference_env in zip(envs.envs, reference.envs, strict=True):
        for name in dir(reference_env.unwrapped):
            if name.startswith("_") or name == "unwrapped":
                continue
            if not env.has_wrapper_attr(name):
                with pytest.raises(AttributeError, match=f"does not provide '{name}'"):
                    env.get_wrapper_attr(name)
                with pytest.raises(AttributeError, match=f"cannot set '{name}'"):
                    env.set_wrapper_attr(name, None)
            elif not callable(expected := reference_env.get_wrapper_attr(name)):
                assert make_comparable(env.get_wrapper_attr(name)) == make_comparable(expected), name
                matched_names.add(name)
    assert matched_names >= {"agent_pos", "grid", "carrying", "front_pos", "np_random", "spec", "tile_size", "width"}


def test_query_methods_and_carried_objects():
    envs, reference = make_pair("MiniGrid-ObstructedMaze-1Dlhb-v0")
    policies = [generate_scripted_actions(env.unwrapped, np.random.default_rng(0)) for env in reference.envs]
    calls = [("carrying",), ("grid",), ("hash", 8), ("pprint_grid",), ("gen_obs",), ("in_view", 2, 2)]
    calls += [("steps_remaining",), ("gen_obs_grid",), ("get_view_exts",), ("agent_sees", 5, 2)]
    carried_types = set()
    for _ in range(60):
        actions = [next(policy) for policy in policies]
        assert_identical(envs.step(actions), reference.step(actions))
        for call in calls:
            assert make_comparable(envs.call(*call)) == make_comparable(reference.call(*call)), call
        carried_types |= {carried.type for carried in envs.get_attr("carrying") if carried}
    assert "box" in carried_types
    assert_identical(envs.call("get_frame", tile_size=4), reference.call("get_frame", tile_size=4))


def test_attributes_before_reset():
    envs, reference = MiniGridVectorEnv("MiniGrid-Empty-5x5-v0", 2), make_reference_envs("MiniGrid-Empty-5x5-v0", 2)
    for name in ("agent_pos", "agent_dir", "carrying", "mission", "grid", "max_steps", "has_reset", "render_mode"):
        assert make_comparable(envs.get_attr(name)) == make_comparable(reference.get_attr(name))


@pytest.mark.parametrize(("observation", "expected"), [("grid", "grid"), ("rgb", "tile_ids")])
def test_observation_type_is_declared(observation, expected):
    envs = MiniGridVectorEnv("MiniGrid-DistShift1-v0", observation=observation, agent_view_size=3)
    names = ("observation_type", "agent_view_size", "width", "height")
    assert [envs.get_attr(name)[0] for name in names] == [expected, 3, 9, 7]


@pytest.mark.parametrize(
    ("name", "make_values"),
    [
        ("max_steps", lambda: [7, 11]),
        ("max_steps", lambda: 30),
        ("see_through_walls", lambda: (True, False)),
        ("agent_pos", lambda: [(3, 2), np.array([3, 1])]),
        ("agent_dir", lambda: 1),
        ("mission", lambda: ["a", "b"]),
        ("np_random", lambda: [np.random.default_rng(5), np.random.Generator(np.random.Philox(6))]),
        ("label", lambda: [1, 2]),
    ],
)
def test_set_attr(name, make_values):
    envs, reference = make_pair(max_steps=12)
    envs.set_attr(name, make_values())
    reference.set_attr(name, make_values())
    for _ in range(2):
        for each_name in (name, "np_random_seed", "steps_remaining"):
            assert make_comparable(envs.get_attr(each_name)) == make_comparable(reference.get_attr(each_name))
        assert assert_same_rollout(envs, reference) > 0


def test_max_steps_of_one_env_scales_its_reward():
    envs, reference = make_pair("MiniGrid-Empty-5x5-v0")
    envs.envs[1].unwrapped.max_steps = reference.envs[1].unwrapped.max_steps = 9
    for action in (2, 2, 1, 2, 2):
        result = envs.step([action] * 2)
        assert_identical(result, reference.step([action] * 2))
    assert result[1].tolist() == pytest.approx([0.955, 0.5])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_steps", [1]),
        ("max_steps", 0),
        ("agent_pos", (1, 1)),
        ("agent_pos", [(1, 5), (1, 1)]),
        ("agent_dir", 4),
        ("np_random", 0),
    ],
)
def test_invalid_values_raise_and_change_nothing(name, values):
    envs, reference = make_pair(max_steps=12)
    with pytest.raises(ValueError, match=f"{name} must|values must"):
        envs.set_attr(name, values)
    assert assert_same_rollout(envs, reference) > 0


def test_unsupported_access_raises():
    envs, _ = make_pair()
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        envs.get_attr("missing")
    with pytest.raises(AttributeError, match="does not provide 'reset'"):
        envs.call("reset")
    for name in ("width", "grid", "carrying", "step_count", "render_mode", "_np_random"):
        with pytest.raises(AttributeError, match=f"cannot set '{name}'"):
            envs.set_attr(name, None)
    with pytest.raises(TypeError, match="read-only"):
        envs.get_attr("grid")[0].set(1, 1, None)
