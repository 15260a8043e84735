"""Imports the optional packages at their first use."""

import importlib
from typing import Any

_EXTRAS = {"h5py": "record", "nir": "nir", "ray": "ray"}
_EXTRAS |= {"anywidget": "notebooks", "ipywidgets": "notebooks"}


def optional(package: str) -> Any:
    """A module from one of the extras, or an ImportError that says what to install."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {package}, which is not installed. In your clone of spikeenv, run: "
            f'pip install ".[{_EXTRAS[package]}]"'
        ) from error
