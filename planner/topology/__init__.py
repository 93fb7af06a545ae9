"""Physical GPUs, MIG geometry and the graph."""
