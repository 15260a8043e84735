"""The public envs: actions in, spikes out, checkpoints, and the loop that plays one."""
