from concurrent.futures import ThreadPoolExecutor

import pytest

from tollhouse.admin import admin_token
from tollhouse.errors import UsageError


def test_those_who_start_together_get_one_private_token(tmp_path):
    folder = tmp_path / "state"
    with ThreadPoolExecutor(16) as pool:
        [token] = set(pool.map(admin_token, [folder] * 16))
    assert len(token) >= 43
    assert [(file.name, file.stat().st_mode & 0o777) for file in folder.iterdir()] == [("admin-token", 0o600)]
    assert token != admin_token(tmp_path / "other")


def test_a_token_saved_by_an_editor_is_read_and_made_private(tmp_path):
    file = tmp_path / "admin-token"
    file.write_bytes(b"\xef\xbb\xbfmy-own\r\n\r\n")
    file.chmod(0o644)
    assert admin_token(tmp_path) == "my-own"
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", [b"", b" \n", b"one\ntwo", "utf-16".encode("utf-16")])
def test_a_file_without_one_token_is_refused(tmp_path, content):
    (tmp_path / "admin-token").write_bytes(content)
    with pytest.raises(UsageError, match="admin-token must hold one token"):
        admin_token(tmp_path)


def test_a_state_dir_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(UsageError, match="cannot be used"):
        admin_token(tmp_path / "state")
