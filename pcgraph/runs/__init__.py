"""A run's folder: its record, its checkpoints and their migrations."""
