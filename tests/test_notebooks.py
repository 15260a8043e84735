from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, since its imports take longer than most of them."""
    # With no folders to search, the only kernel is this interpreter's own.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPIKEENV_QUICK", "1")
        patch.delenv("MPLBACKEND", raising=False)
        manager.start_kernel(cwd=str(tmp_path_factory.mktemp("notebooks")))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_pictures(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "Clear the outputs before committing."

    messages = []
    for source in ["%reset -f", *(cell.source for cell in cells)]:
        reply = kernel.execute_interactive(source, output_hook=messages.append, timeout=300)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])

    outputs = (m for m in messages if m["msg_type"] in ("display_data", "execute_result"))
    shown = [output["content"]["data"] for output in outputs]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)
