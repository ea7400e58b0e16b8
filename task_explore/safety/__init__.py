"""State constraints, the safety filter and the validation of policies."""
