import stat

import pytest

from limbo.atomic_file import replace_file


@pytest.mark.parametrize(("keep", "mode"), [(False, 0o600), (True, 0o640)])
def test_the_new_file_is_private_unless_it_keeps_the_old_permissions(tmp_path, keep, mode):
    (path := tmp_path / "file").write_text("old")
    path.chmod(0o640)

    replace_file(path, b"new", keep_permissions=keep)

    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_failure_leaves_no_copy_of_the_content(tmp_path):
    (folder := tmp_path / "folder").mkdir()

    with pytest.raises(IsADirectoryError):
        replace_file(folder, b"a token")

    assert list(tmp_path.iterdir()) == [folder]
