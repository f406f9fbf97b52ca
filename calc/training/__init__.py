"""A training step: the replay of a profile, with optimizer, sharding, offload and time added by arithmetic."""
