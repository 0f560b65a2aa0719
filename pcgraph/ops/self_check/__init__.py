"""Try a back end's kernels against stock operators on the device at hand."""
