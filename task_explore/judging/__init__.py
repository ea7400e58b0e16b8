"""The verdict: a model and its policy, held against the data."""
