"""The colours of goals in every picture."""

# The task's goal, and then each level's subgoal from the top down. They suit colour-blind eyes.
GOAL_COLOURS = (
    (213, 60, 30),
    (0, 114, 178),
    (240, 170, 0),
    (0, 158, 115),
    (204, 121, 167),
    (86, 180, 233),
)
