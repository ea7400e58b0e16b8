PYTHON ?= python3
BIN := .venv/bin

# .venv has its own rclpy, which crashes if it meets the libraries of a sourced ROS.
unexport PYTHONPATH AMENT_PREFIX_PATH COLCON_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH
unexport RMW_IMPLEMENTATION ROS_DISTRO ROS_VERSION ROS_PYTHON_VERSION

.PHONY: demo test lint benchmark

demo: .venv/runnable
	$(BIN)/task-explore launch drone

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/installed
	$(BIN)/pip install --quiet pysindy pytorch-mppi
	$(BIN)/python -m benchmarks $(TOPICS)

# The demo needs no PyBullet, and so no compiler.
.venv/runnable: setup.py package.xml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[ros]"
	touch $@

.venv/installed: .venv/runnable
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
