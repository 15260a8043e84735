"""Many envs stepped as one."""
