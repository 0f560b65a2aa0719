"""One module for each layout that `--data` takes."""
