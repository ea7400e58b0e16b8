"""Feature maps, dynamics and the rollout."""
