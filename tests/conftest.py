import gc
import os

# As the command line does: the matrices are small, and spinning threads starve the ROS nodes.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Likewise: imports and the compiler make many objects and little garbage.
gc.set_threshold(100_000, 50, 100)

# The long files go first, so that all processes end together. The kernels are compiled, once,
# before any node needs them.
FIRST = (
    *("nodes/test_example_robots.py", "exploration/test_pilot.py", "runtime/test_monitor.py"),
    *("nodes/test_faults.py", "analysis/", "nodes/test_on_a_robot.py", "cli/"),
    *("nodes/test_simulated_graph.py", "control/", "adaptation/", "judging/", "safety/"),
    *("trials/", "nodes/", "test_", "logs/"),
)


def pytest_collection_modifyitems(items):
    def place(item):
        path = item.nodeid.removeprefix("tests/")
        return [*map(path.startswith, FIRST), True].index(True)

    items.sort(key=place)
