"""Lists of stages as configuration libraries hand them over."""

import sys


def from_omegaconf(value: object) -> object:
    """What an OmegaConf container was made from; anything else as it is.

    OmegaConf, and so Hydra, takes every dataclass that is put in a list apart into its fields.
    """
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is not None and omegaconf.OmegaConf.is_config(value):
        return omegaconf.OmegaConf.to_object(value)
    return value
