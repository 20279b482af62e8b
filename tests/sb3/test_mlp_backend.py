"""FastPPO with perceptron policies against SB3's own loops. Both draw the same random numbers, so whole runs match."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from exploregym.sb3 import ExplorationMetrics, FastPPO, IntrinsicRewardCallback, RescaledMlpPolicy

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
VECTOR, TORQUES, CHOICE = spaces.Box(-3, 5, (3,)), spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
MIXED = spaces.Dict(
    {"observation": spaces.Box(-1, 3, (2, 2), np.float64), "skill": spaces.Discrete(4), "flags": spaces.MultiBinary(2)}
)
STEP_COUNT, ENV_COUNT = 16, 3


class SparseBox(spaces.Box):
    def sample(self):
        values = super().sample()
        return values * (self.np_random.random(self.shape) < 2 / values.size)


class RandomEnv(gym.Env):
    """Random observations and terminations, and a reward that depends on the action."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.1
        reward = np.sum(action) + self.np_random.normal()
        return self.observation_space.sample(), reward, bool(terminated), bool(truncated), {}


class FunctionCallback(BaseCallback):
    def __init__(self, on_step=lambda step: None, on_rollout_end=lambda model: None):
        super().__init__()
        self.step_function, self.rollout_function = on_step, on_rollout_end

    def _on_step(self):
        return self.step_function(self.locals) is not False

    def _on_rollout_end(self):
        self.rollout_function(self.model)


def make_model(algorithm, observation_space=VECTOR, action_space=TORQUES, normalize=None, **options):
    env = make_vec_env(lambda: RandomEnv(observation_space, action_space), options.pop("env_count", ENV_COUNT))
    env = env if normalize is None else VecNormalize(env, **normalize)
    policy = options.pop("policy", "MultiInputPolicy" if isinstance(observation_space, spaces.Dict) else "MlpPolicy")
    defaults = {"n_steps": STEP_COUNT, "batch_size": 24, "n_epochs": 2, "learning_rate": 1e-3, "ent_coef": 0.05}
    policy_kwargs = {"net_arch": [16, 8]} | options.pop("policy_kwargs", {})
    return algorithm(policy, env, seed=0, device="cpu", policy_kwargs=policy_kwargs, **defaults | options)


def learn(model, callback=None):
    return model.learn(2 * model.n_steps * model.n_envs, callback, log_interval=None)


def get_state(model):
    """Return the weights, the last minibatch's gradients, the optimiser's state and the logs."""
    parameters = [(parameter, parameter.grad) for parameter in model.policy.parameters()]
    logs = {name: float(value) for name, value in model.logger.name_to_value.items()}
    states = model.policy.optimizer.state_dict()["state"]
    return parameters, {index: state for index, state in states.items() if state["step"]}, logs


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=3e-5, rtol=1e-3)


CASES = {
    "categorical": {"action_space": CHOICE},
    "gaussian": {"policy_kwargs": {"log_std_init": -0.5}},
    "sde": {"use_sde": True, "sde_sample_freq": 4, "policy_kwargs": {"log_std_init": -1}},
    "sde_one_env": {"use_sde": True, "env_count": 1},
    "sde_no_hidden_layer": {
        "observation_space": spaces.Discrete(40),
        "use_sde": True,
        "policy_kwargs": {"net_arch": []},
    },
    "one_hot_dense": {"observation_space": spaces.Discrete(5), "action_space": CHOICE},
    "one_hot_sparse": {"observation_space": spaces.Discrete(40), "action_space": CHOICE},
    "multi_discrete": {"observation_space": spaces.MultiDiscrete([30, 20])},
    "sparse_box": {"observation_space": SparseBox(-1, 1, (10, 9)), "action_space": CHOICE},
    "image": {"observation_space": spaces.Box(0, 255, (3, 4, 4), np.uint8), "action_space": CHOICE},
    "dict": {"observation_space": MIXED, "action_space": spaces.Box(-1, 1, (2, 2))},
    "rescaled": {"policy": RescaledMlpPolicy},
    "rescaled_dict": {"policy": RescaledMlpPolicy, "observation_space": MIXED},
    "relu_uneven_heads": {"policy_kwargs": {"activation_fn": nn.ReLU, "net_arch": {"pi": [], "vf": [8, 4, 8]}}},
    "normalized": {"normalize": {}},
    "normalized_rewards": {"normalize": {"norm_obs": False}, "action_space": CHOICE},
    "normalized_dict": {"observation_space": MIXED, "normalize": {"norm_obs_keys": ["observation"]}},
    "clipped": {"clip_range": 0.01, "clip_range_vf": 0.01, "max_grad_norm": 100, "normalize_advantage": False},
    "early_stop": {"target_kl": 1e-5, "learning_rate": lambda remaining: 1e-2 * (remaining + 0.1)},
    "minibatch_of_one": {"batch_size": 47},
}


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_run_matches_sb3(options):
    def run(algorithm):
        history = []

        def record_locals(step):
            names = "obs_tensor", "actions", "clipped_actions", "values", "log_probs", "new_obs", "rewards", "n_steps"
            history.append(copy.deepcopy([step["rollout_buffer"].pos, *(step[name] for name in names)]))

        def record_buffer(model):
            names = "observations", "actions", "rewards", "episode_starts", "advantages", "returns"
            history.append(copy.deepcopy([getattr(model.rollout_buffer, name) for name in names]))

        model = learn(make_model(algorithm, **options), FunctionCallback(record_locals, record_buffer))
        assert model.rollout_buffer.generator_ready == (algorithm is PPO)  # only SB3's update sets it
        return history, get_state(model)

    assert_close(run(FastPPO), run(PPO))


@pytest.mark.parametrize("options", [{"action_space": CHOICE}, {"use_sde": True, "normalize": {}}])
def test_bonus_and_metrics_match_sb3(options):
    actual, expected = (
        get_state(
            learn(make_model(algorithm, **options), [IntrinsicRewardCallback("entropy", 1), ExplorationMetrics()])
        )
        for algorithm in (FastPPO, PPO)
    )
    assert "exploration/policy_entropy" in actual[-1]
    assert_close(actual, expected)


def edit_step(step):
    step["rewards"] += 1
    step["values"] *= 2


def add_hook_during_rollout(step):
    if step["n_steps"] == 5:
        step["self"].policy.value_net.register_forward_hook(lambda *call: call[2] + 1)


def replace_columns(model):
    buffer = model.rollout_buffer
    buffer.observations, buffer.advantages = buffer.observations[::-1], buffer.advantages[:, ::-1]


def move_weights(step):
    policy = step["self"].policy
    policy.load_from_vector(0.99 * policy.parameters_to_vector())


@pytest.mark.parametrize(
    "options",
    [
        {"on_step": edit_step},
        {"on_step": add_hook_during_rollout},
        {"on_step": move_weights},
        {"on_step": lambda step: step["self"].num_timesteps < 60},
        {"on_rollout_end": replace_columns},
        {"on_rollout_end": lambda model: next(model.rollout_buffer.get(8))},
        {"on_rollout_end": lambda model: model.policy.log_std.register_hook(torch.neg)},
        {"on_rollout_end": lambda model: model.policy.log_std.requires_grad_(False)},
    ],
    ids=["edits", "step_hook", "moved", "stopped", "replaced", "flattened", "gradient_hook", "frozen"],
)
def test_changes_by_callbacks_reach_update(options):
    actual, expected = (learn(make_model(algorithm), FunctionCallback(**options)) for algorithm in (FastPPO, PPO))
    assert actual.num_timesteps == expected.num_timesteps
    assert_close(get_state(actual), get_state(expected))


class DoublingExtractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class ShiftedPolicy(ActorCriticPolicy):
    def predict_values(self, obs):
        return super().predict_values(obs) + 1


class CustomBuffer(RolloutBuffer):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"policy": ShiftedPolicy},
        {"rollout_buffer_class": CustomBuffer},
        {"action_space": spaces.MultiDiscrete([2, 3])},
        {"policy_kwargs": {"activation_fn": nn.ELU}},
        {"policy_kwargs": {"features_extractor_class": DoublingExtractor}},
        {"policy_kwargs": {"optimizer_class": torch.optim.AdamW}},
        {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}},
        {"use_sde": True, "policy_kwargs": {"use_expln": True}},
        {"use_sde": True, "policy_kwargs": {"full_std": False}},
        {"use_sde": True, "policy_kwargs": {"squash_output": True}},
    ],
)
def test_unsupported_options_select_sb3_loops(options):
    assert make_model(FastPPO, **options).learn(0).backend is None


def test_rescaled_policy_maps_boxes_of_dict_onto_unit_range():
    policy = RescaledMlpPolicy(MIXED, CHOICE, lambda _: 0.0)
    observation = {"observation": np.array([[-1, 0], [1, 3]]), "skill": 2, "flags": np.array([0, 1])}
    features = policy.extract_features(policy.obs_to_tensor(observation)[0])
    assert features.tolist() == [[0, 1, -1, -0.5, 0, 1, 0, 0, 1, 0]]


def test_patched_distribution_selects_sb3_loops(monkeypatch):
    model = make_model(FastPPO)
    assert model.learn(0).backend.name == "compiled"
    monkeypatch.setattr(DiagGaussianDistribution, "sample", DiagGaussianDistribution.mode)
    assert model.learn(0).backend is None


@pytest.mark.parametrize(("first", "second"), [(FastPPO, PPO), (PPO, FastPPO), (FastPPO, FastPPO)])
def test_saved_model_resumes_under_either_class(first, second, tmp_path):
    def run(saving_class, loading_class):
        model = learn(make_model(saving_class, use_sde=True))
        model.save(tmp_path / "model")
        loaded = loading_class.load(tmp_path / "model", model.env, "cpu")
        assert (type(loaded.policy), type(loaded.policy.optimizer)) == (ActorCriticPolicy, torch.optim.Adam)
        return get_state(learn(loaded))

    assert_close(run(first, second), run(PPO, PPO))


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [(VECTOR, np.nan, "NaN"), (spaces.Discrete(40), 40, "outside"), (spaces.Discrete(4), -1, "outside")],
)
@pytest.mark.parametrize("action_space", [CHOICE, TORQUES])
def test_invalid_observation_raises(space, value, message, action_space):
    with pytest.raises(ValueError, match=message):
        learn(make_model(FastPPO, space, action_space), FunctionCallback(lambda step: step["new_obs"].fill(value)))
