"""Rating data sets as dueling bandits."""
