"""A package, so that its modules share one Podman and one cluster, which end with it."""
