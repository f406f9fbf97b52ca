"""From a preset, Hub id, file or typed dimensions to a config, and from a config to its parameters."""
