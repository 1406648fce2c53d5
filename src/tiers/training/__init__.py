"""From the arguments of `train` to trained seeds."""
