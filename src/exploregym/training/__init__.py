"""PPO's loss, advantage estimation, and the backends that act and update on a `Rollout`. Nothing here imports SB3."""
