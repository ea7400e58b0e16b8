"""Learn a policy with no model, on the noise-free simulator; the controller then serves it."""

from task_explore.nodes.description import describe

ARGUMENTS = ("task", "world", "episodes", "seed", "pooled", "out", "namespace", "keep_serving")


def generate_launch_description():
    return describe(
        __file__,
        ARGUMENTS,
        tasks={"": "drone"},
        learners=("null_space",),
        setup="null_space_setup",
    )
