"""Where the parts are put together, for each command that needs more than one of them."""
