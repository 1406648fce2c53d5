"""Telling a bad gait from a bad map. A bad gait makes a bad map, so it is asked first."""

from math import inf

from tiers.core.protocols import Guide, Symptom

GUIDE = Guide(
    depth=2,
    hints={
        "unseen": "checking --goal, and that a way leads there",
        "stalled": "a smaller --cell, if the report's map runs through walls",
    },
    symptoms=(
        Symptom(
            "map_full",
            (-inf, 0),
            "The map is full, so no new ground is mapped; what it holds still serves. Train again "
            "with more --places or a larger --cell, and --reuse this run's gait.",
            urgent=True,
        ),
        Symptom(
            "speed",
            (0.15, inf),
            "The gait is at fault: on known ground, its speed is {:.0%} of a long random step. Try "
            "more steps, or --sees-position if how it moves depends on where it is.",
        ),
        Symptom(
            "stuck",
            (-inf, 0.4),
            "The gait is at fault: {:.0%} of episodes end where it can neither go on nor turn "
            "back. Try more steps, a lower --strength or a higher --stuck-penalty.",
        ),
        Symptom(
            "exploring",
            (-inf, 0.35),
            "The map is at fault, and the gait is sound: no known way leads to the goal, so {:.0%} "
            "of steps go on trying new ones. Try more steps, or a smaller --cell if passages are "
            "narrow.",
        ),
        Symptom(
            "time_needed",
            (-inf, 1),
            "The gait is too slow: the longest route takes {:.1f} times the time limit. Try more "
            "steps, or a longer limit.",
        ),
    ),
)
