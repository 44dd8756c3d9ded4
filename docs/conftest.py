"""A page that shows files runs its examples in a folder that has them."""

import pytest

from tests import pages


@pytest.fixture(autouse=True)
def _beside_its_files(request, tmp_path, monkeypatch):
    if pages.files_of(request.path):
        pages.save_files(request.path, tmp_path)
        monkeypatch.chdir(tmp_path)
