"""The steps of a call. `Gate` gives their order."""
