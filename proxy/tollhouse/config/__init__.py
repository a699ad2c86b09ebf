"""tollhouse.yaml: typed models and loading."""
