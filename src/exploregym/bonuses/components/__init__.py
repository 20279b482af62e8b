"""Parts from which bonuses are built: count tables, nearest neighbours, normalisers and dynamics models."""
