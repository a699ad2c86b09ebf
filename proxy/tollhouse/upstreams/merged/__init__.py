"""Several upstreams as one server."""
