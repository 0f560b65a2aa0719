"""The `pcgraph` command."""

import warnings

# Importing PyG calls it, about which a user can do nothing.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)
