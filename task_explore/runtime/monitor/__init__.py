"""Fault detection with no ROS: readings against what the robot can do, and the fallback's work."""
