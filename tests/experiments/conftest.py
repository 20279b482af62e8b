from sweep_fixtures import figures, in_process, workspace  # noqa: F401
