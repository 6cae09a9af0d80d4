"""The commit loop, the cache, the runtimes and leases: how any operation reads, writes and waits."""
