"""The npm packages of package.json, as `make test-full` installs them."""

from pathlib import Path

PREFIX = Path(__file__).resolve().parents[2] / ".tools" / "npm"


def npm_program(name):
    """The path of a package's command. It needs `node` on PATH, which tests/conftest.py sees to."""
    path = PREFIX / "node_modules" / ".bin" / name
    assert path.exists(), f"{name} is not installed: run `make .tools/.npm`"
    return str(path)
