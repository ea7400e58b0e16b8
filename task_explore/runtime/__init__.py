"""With no ROS: supervision, the step clock, serving, the run folder and resuming."""
