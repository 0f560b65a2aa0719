"""Settings, the training loop, run folders and trained classifiers."""
