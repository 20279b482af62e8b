"""The area of a maze that a method's skills cover, for the section `skills` of `bonus_learning.py`.

The env is gymnasium-robotics's PointMaze. Every episode starts in one central cell and lasts 300 steps, in which the
agent can travel about 15 cells. It observes only its position and velocity, and trains on the bonus alone.
"""

import tempfile
from contextlib import closing

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium_robotics.envs.maze.maps import LARGE_MAZE
from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv
from stable_baselines3.common.vec_env import sync_envs_normalization, unwrap_vec_normalize

from exploregym.baselines.ppo import configure, train
from exploregym.baselines.ppo.config import derive_seed
from exploregym.baselines.ppo.envs import make_env
from exploregym.data.codec import OBSERVATION, SKILL

EPISODE_STEPS = 300
MAX_SPEED = 5  # PointMaze's, in cells per 100 steps
BIN_SIDE = 0.5  # in cells, so half the width of a corridor


def make_rooms(room_count=5):
    """Return the walls of `room_count` x `room_count` rooms of 3 x 3 cells, with a door in the middle of each side."""
    walls = np.ones((4 * room_count + 1,) * 2, int)
    rows, columns = np.indices(walls.shape) % 4
    walls[1:-1, 1:-1] = ((rows == 0) & (columns != 2) | (columns == 0) & (rows != 2))[1:-1, 1:-1]
    return walls.tolist()


# The walls and the start cell of each env.
MAZES = {"SkillMazeLarge-v0": (LARGE_MAZE, (3, 6)), "SkillMazeRooms-v0": (make_rooms(), (10, 10))}


class SkillMaze(gym.Env):
    """PointMaze with a fixed start and no goal. It steps MuJoCo directly, since the goal's bookkeeping is slower."""

    def __init__(self, walls, start_cell):
        maze_map = [list(row) for row in walls]
        maze_map[start_cell[0]][start_cell[1]] = "r"
        maze_map[1][1] = "g"  # `reset` needs one
        self.maze = PointMazeEnv(maze_map)
        self.observation_space, self.action_space = self.maze.observation_space["observation"], self.maze.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.maze.reset(seed=seed, options=options)[0]["observation"], {}

    def step(self, action):
        data = self.maze.data
        data.qvel[:], data.ctrl[:] = data.qvel.clip(-MAX_SPEED, MAX_SPEED), action.clip(-1, 1)
        mujoco.mj_step(self.maze.model, data)
        return np.concatenate([data.qpos, data.qvel]), 0.0, False, False, {}

    def close(self):
        self.maze.close()


for env_id, (walls, start_cell) in MAZES.items():
    gym.register(env_id, SkillMaze, max_episode_steps=EPISODE_STEPS, kwargs={"walls": walls, "start_cell": start_cell})


def collect_positions(model, config, episode_count):
    """Return [step, episode, 2]: the positions in `episode_count` new episodes, which take the skills in turn."""
    positions, skills = [], np.arange(config.skills)
    with closing(make_env(config, config.skills)) as env:
        env.seed(derive_seed(config.seed, 1))
        if normalizer := unwrap_vec_normalize(env):
            sync_envs_normalization(model.get_env(), env)
            normalizer.training = False
        observations = env.reset()
        for _ in range(episode_count // config.skills * EPISODE_STEPS):
            positions.append((normalizer.get_original_obs() if normalizer else observations)[OBSERVATION][:, :2].copy())
            observations = env.step(model.predict(observations | {SKILL: skills}, deterministic=True)[0])[0]
    return np.concatenate(np.reshape(positions, (-1, EPISODE_STEPS, config.skills, 2)), axis=1)


def compute_area(positions):
    """Return the area, in cells, of the square bins that hold any of `positions`."""
    return len(np.unique(np.floor(positions.reshape(-1, 2) / BIN_SIDE), axis=0)) * BIN_SIDE**2


def measure_run(case, seed):
    """Train one run. Its `score` is the area covered under the most probable actions, which noise cannot inflate."""
    config = configure(case.env_id, case.bonus, frames=case.frames, seed=seed, settings=case.settings)
    with tempfile.TemporaryDirectory() as directory:
        model = train(config, directory)
    return {
        "score": compute_area(collect_positions(model, config, case.episodes)),
        "free_area": int((np.array(MAZES[case.env_id][0]) == 0).sum()),
        "config": config.model_dump(mode="json"),
    }
