"""Calls to services that the parts share a way of reaching: TLS, small JSON requests, and OAuth."""
