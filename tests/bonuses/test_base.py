"""Every bonus on every usual space, saved and loaded, and its errors."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from bonus_helpers import WRAPPER_METHODS, RandomEnv, collect_bonuses, make_corridor, make_fast_bonus
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from minigrid_reference import make_reference_env
from safetensors.numpy import save_file
from torch import nn

from exploregym.bonuses import ICM, Bonus, Product, StateCount, WeightedSum, load_bonus, make_bonus
from exploregym.wrappers import IntrinsicReward, Skills

VECTOR, IMAGE = spaces.Box(-2, 2, (3,)), spaces.Box(0, 255, (32, 40, 3), np.uint8)
ENVS = {
    "discrete": lambda: RandomEnv(spaces.Discrete(9, start=-3), spaces.Discrete(3, start=1)),
    "vector": lambda: RandomEnv(spaces.Box(-np.inf, np.inf, (4,), np.float64), spaces.Box(-2, 2, (2,))),
    "image": lambda: RandomEnv(IMAGE, spaces.MultiDiscrete([2, 3])),
    "channels first": lambda: RandomEnv(spaces.Box(0, 255, (4, 24, 24), np.uint8), spaces.MultiBinary(3)),
    "multi-discrete": lambda: RandomEnv(spaces.MultiDiscrete([[3, 4], [5, 2]]), spaces.Box(-1, 1, ())),
    "dict": lambda: RandomEnv(
        spaces.Dict(a=spaces.MultiBinary(3), b=IMAGE, c=VECTOR), spaces.Dict(x=VECTOR, y=spaces.Discrete(2))
    ),
    "tuple": lambda: RandomEnv(
        spaces.Tuple([spaces.Discrete(3), spaces.Dict(text=spaces.Text(5))]), spaces.Discrete(2)
    ),
    "grid": lambda: RandomEnv(spaces.Box(0, 1, (10, 10, 4), bool), spaces.Discrete(2)),
    "raw minigrid": lambda: gym.make("MiniGrid-Fetch-5x5-N2-v0"),
    "rgb": lambda: make_reference_env("MiniGrid-DoorKey-5x5-v0", "rgb"),
}


@pytest.mark.parametrize("env_kind", ENVS)
@pytest.mark.parametrize("name", WRAPPER_METHODS)
def test_loaded_bonus_matches_saved_bonus(name, env_kind, tmp_path):
    if name == "count" and env_kind in ("vector", "dict"):
        with pytest.raises(ValueError, match="SimHash"):
            IntrinsicReward(ENVS[env_kind](), name)
        return
    bonus = make_fast_bonus(name, normalize=True)
    assert np.isfinite(collect_bonuses(IntrinsicReward(ENVS[env_kind](), bonus), 21)).all()
    bonus.save(tmp_path / "bonus")
    loaded = load_bonus(tmp_path / "bonus")
    expected, actual = (
        collect_bonuses(IntrinsicReward(ENVS[env_kind](), each), 14, seed=1) for each in (bonus, loaded)
    )
    np.testing.assert_array_equal(actual, expected)
    assert expected.any()


@pytest.mark.parametrize("name", WRAPPER_METHODS)
def test_channel_order_does_not_matter(name):
    transposed_space = spaces.Box(0, 255, (3, 7, 7), np.uint8)
    envs = [make_reference_env("MiniGrid-DoorKey-5x5-v0") for _ in range(2)]
    envs[1] = gym.wrappers.TransformObservation(envs[1], lambda view: view.transpose(2, 0, 1), transposed_space)
    np.testing.assert_array_equal(*(collect_bonuses(IntrinsicReward(env, make_fast_bonus(name)), 20) for env in envs))


@pytest.mark.parametrize("name", WRAPPER_METHODS)
@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_frozen_bonus_is_deterministic_and_passes_check_env(name):
    env = IntrinsicReward(gym.make("FrozenLake-v1"), make_fast_bonus(name, normalize=True), beta=0.1)
    collect_bonuses(env, 20)
    env.bonus.frozen = True
    np.testing.assert_array_equal(collect_bonuses(env, 30), collect_bonuses(env, 30))
    check_env(env, skip_render_check=True)


def test_bonus_preserves_torch_rng_state():
    before = torch.get_rng_state()
    collect_bonuses(IntrinsicReward(make_corridor(), make_fast_bonus("icm")), 20)
    assert torch.equal(torch.get_rng_state(), before)


def test_nested_combination_is_saved_and_loaded(tmp_path):
    bonus = WeightedSum(
        [make_fast_bonus("icm"), Product([make_fast_bonus("rnd"), StateCount(episodic=True)])], [1, 0.5]
    )
    collect_bonuses(IntrinsicReward(make_corridor(), bonus), 20)
    bonus.bonuses[0].frozen = True
    bonus.save(tmp_path / "bonus")
    np.testing.assert_array_equal(
        *(collect_bonuses(IntrinsicReward(make_corridor(), b), 20) for b in (load_bonus(tmp_path / "bonus"), bonus))
    )


def test_custom_encoder_gets_space_structure_and_is_restored(tmp_path):
    class CustomEncoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 5)

        def forward(self, parts):
            return self.layer(torch.cat([parts["b"].mean((2, 3)) / 255, parts["c"]], dim=1))

    bonus, restored = make_fast_bonus("icm", encoder=CustomEncoder()), make_fast_bonus("icm", encoder=CustomEncoder())
    collect_bonuses(IntrinsicReward(ENVS["dict"](), bonus), 20)
    bonus.save(tmp_path / "bonus")
    with pytest.raises(ValueError, match="restore"):
        load_bonus(tmp_path / "bonus")
    restored.restore(tmp_path / "bonus")
    np.testing.assert_array_equal(
        *(collect_bonuses(IntrinsicReward(ENVS["dict"](), each), 20) for each in (bonus, restored))
    )


def test_subclass_needs_only_reward_method():
    class PositionBonus(Bonus):
        def _reward(self, batch):
            return self.observations.values(batch.next_observations, 0)[:, 0]

    env = IntrinsicReward(make_corridor(), PositionBonus(), beta=1)
    env.reset(seed=0)
    observation, reward, *_ = env.step(1)
    assert reward == observation[0] > 0


def test_invalid_files_raise(tmp_path):
    path, bonus = tmp_path / "bonus", StateCount()
    collect_bonuses(IntrinsicReward(make_corridor(), bonus), 20)
    bonus.save(path)
    with pytest.raises(FileExistsError):
        bonus.save(path)
    with pytest.raises(ValueError, match="built for the observations"):
        IntrinsicReward(gym.make("FrozenLake-v1"), load_bonus(path))
    with pytest.raises(ValueError, match="holds the bonus"):
        ICM().restore(path)
    content = path.read_bytes()
    for corrupt in (
        content[:-9],
        content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        b"",
        content.replace(b"false", b"true "),
    ):
        path.write_bytes(corrupt)
        with pytest.raises(ValueError, match="corrupt"):
            load_bonus(path)
    save_file({}, path, {"format": "exploregym bonus", "version": "3"})
    with pytest.raises(ValueError, match="format version 3"):
        load_bonus(path)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_values_raise(invalid_value):
    envs = {
        "reward": gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: invalid_value),
        "observation": gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x + invalid_value, None),
    }
    for description, env in envs.items():
        with pytest.raises(ValueError, match=f"NaN or infinite {description}"):
            collect_bonuses(IntrinsicReward(env, "simhash"), 1)


@pytest.mark.parametrize("name", WRAPPER_METHODS)
def test_single_state_env_gives_finite_bonuses(name):
    env = IntrinsicReward(RandomEnv(spaces.Discrete(1), spaces.Discrete(1)), make_fast_bonus(name, normalize=True))
    assert np.isfinite(collect_bonuses(env, 40)).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make_bonus("cont"), "nearest: count"),
        (lambda: make_bonus({"name": "icm", "squard": True}), "nearest: squared"),
        (lambda: make_bonus({"name": "count", "episodic": "no"}), "true or false"),
        (lambda: make_bonus(StateCount), "Bonus object"),
        (lambda: ICM(learning_rate=-1), "learning_rate"),
        (lambda: WeightedSum(["count"], [1, 2]), "weight for each"),
        (lambda: IntrinsicReward(make_corridor(), "entropy"), "IntrinsicRewardCallback"),
        (lambda: IntrinsicReward(make_corridor(), WeightedSum(["count", "entropy"])), "IntrinsicRewardCallback"),
        (lambda: IntrinsicReward(make_corridor(), beta="lin_1"), "total_timesteps"),
        (lambda: IntrinsicReward(make_corridor(), beta=np.nan), "finite number"),
        (lambda: IntrinsicReward(make_corridor(), ICM(encoder="cnn")), "unknown encoder"),
        (lambda: IntrinsicReward(Skills(make_corridor(), 3), "diayn"), "10 skills but the policy sees 3"),
        (
            lambda: IntrinsicReward(RandomEnv(spaces.Sequence(VECTOR), VECTOR), "icm"),
            "Sequence spaces are not supported",
        ),
    ],
)
def test_invalid_arguments_raise(build, message):
    with pytest.raises(ValueError, match=message):
        build()
