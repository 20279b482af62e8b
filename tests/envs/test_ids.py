import sys

import gymnasium as gym
import pytest

from exploregym.envs.ids import check_env_id


@pytest.mark.filterwarnings("ignore:.*latest versioned")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "CartPole", "minigrid:MiniGrid-Empty-5x5", gym.spec("CartPole-v0")])
def test_spec_matches_gym_make(env_id):
    assert check_env_id(env_id).id == gym.make(env_id).spec.id


def test_unknown_id_lists_nearest_ids():
    with pytest.raises(ValueError, match="nearest: CartPole-v1"):
        check_env_id("Cartpole-v1")


def test_family_without_its_package_names_distribution(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ValueError, match="pip install ale-py"):
        check_env_id("ALE/Missing-v5")
