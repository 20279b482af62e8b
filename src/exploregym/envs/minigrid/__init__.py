"""Batched MiniGrid (Chevalier-Boisvert et al., 2023): minigrid generates the layouts and compiled code steps them."""
