from tests.e2e.shared_puppets import puppets  # noqa: F401
