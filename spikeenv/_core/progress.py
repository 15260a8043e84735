"""Progress bars that suit a notebook as well as a terminal."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(*arguments: Any, leave: bool = False, **options: Any) -> Any:
    """tqdm's bar of text. Its widget would leave "model not found" in a saved notebook."""
    # Jupyter draws stderr on red, even the blank line that a finished bar leaves.
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    options |= {"leave": leave, "file": sys.stdout if is_notebook else sys.stderr}
    return tqdm(*arguments, **options)
