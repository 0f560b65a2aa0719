"""Settings, recipes and the registry. Nothing here loads torch."""
