"""The MuJoCo tasks of Levy et al., which need the extra `mujoco`."""
