"""Files, archives, a live cluster and metrics in; objects and samples out."""
