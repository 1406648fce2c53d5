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

# The colour and width of each series of a `Lines` chart, in reports and films alike.
LINE_STYLES = ("#b8c0c8", 1), ("#d55e00", 1), ("#0072b2", 3), ("#009e73", 2)
