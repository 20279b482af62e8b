"""Executors are generators that run jobs and yield a `Completion` for each. Workers write the results themselves."""
