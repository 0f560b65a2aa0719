"""The primitives under the layers, and their back ends."""
