"""The decisions of kube-scheduler and its DRA allocator."""
