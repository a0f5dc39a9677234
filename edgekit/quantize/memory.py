"""How many frames can be fitted at once."""

import math
import os

from edgekit.errors import EnvironmentFault
from edgekit.tidl.layers import Network

_BUDGET = 800e6  # bytes for the tensors of all frames being fitted
_FEWEST = 4


def frames_that_fit(network: Network, most: int) -> int:
    each = _bytes_per_frame(network)
    count = min(max(int(_BUDGET / each), _FEWEST), most)
    if (installed := _installed_memory()) is not None and 2 * count * each > installed:
        raise EnvironmentFault(
            f"Fitting this model needs about {2 * count * each / 1e9:.1f} GB, and this machine has "
            f"{installed / 1e9:.1f} GB.",
            "Use a smaller input size, or a machine with more memory.",
        )
    return count


def _bytes_per_frame(network: Network) -> int:
    """The most that is alive at once, in float and in integers."""
    last_use = {name: index for index, layer in enumerate(network.layers) for name in layer.inputs}
    alive, most = set(network.inputs), 1
    for index, layer in enumerate(network.layers):
        alive.update(layer.outputs)
        most = max(most, sum(5 * abs(math.prod(network.shape(name))) for name in alive))
        alive = {name for name in alive if last_use.get(name, 0) > index}
    return most


def _installed_memory() -> int | None:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return None
