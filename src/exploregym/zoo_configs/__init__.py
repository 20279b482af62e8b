"""Training recipes as typed models, and their export in rl_zoo3's format."""
