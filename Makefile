PYTHON ?= python3
BIN := .venv/bin

# .venv has its own rclpy, which crashes if it meets the libraries of a sourced ROS.
unexport PYTHONPATH AMENT_PREFIX_PATH COLCON_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH
unexport RMW_IMPLEMENTATION ROS_DISTRO ROS_VERSION ROS_PYTHON_VERSION
# Each of the tests' many processes would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint benchmark

demo: .venv/runnable
	$(BIN)/task-explore launch drone

test: .venv/installed
	$(MAKE) --jobs 2 --no-print-directory lint pytest

# One process more than two cores hold, since the nodes' tests mostly wait on the clock.
pytest: .venv/installed
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/pip install --quiet pysindy pytorch-mppi mujoco dm_control rotorpy
	$(BIN)/python -m benchmarks $(TOPICS)

# The demo needs no PyBullet, and so no compiler.
.venv/runnable: setup.py package.xml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[ros]"
	touch $@

.venv/installed: .venv/runnable
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
