import shutil

import pytest

from tests.browser import lab


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    for name in ("notebooks", "docs"):
        shutil.copytree(lab.ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="session")
def address(folder):
    with lab.server(folder) as address:
        yield address


@pytest.fixture
def open_notebook(request, folder, address):
    """A function from cells to a notebook that has run them."""
    with lab.browser_page() as page:
        path = folder / f"{request.node.name}.ipynb"
        yield lambda *cells: lab.Notebook(page, address, path, *cells)
