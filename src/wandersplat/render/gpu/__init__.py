"""The Triton back end. `pipeline` gives an overview of its stages, and `workspace` of its buffers."""
