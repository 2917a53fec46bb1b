"""A device's arithmetic and bandwidth, by plain products on it."""

from typing import Any

from normaleq.devices import Device
from normaleq.kernels.costs import USUAL, Rates, best_seconds
from normaleq.kernels.tuning import MEASURED_BYTES

_ORDER = 2048
_measured: dict[str, float] = {}  # by the device's name, since CuPy's devices cannot be hashed


def measure(device: Device) -> Rates:
    A, tall = device.zeros(_ORDER, _ORDER) + 1, device.zeros(MEASURED_BYTES // (4 * _ORDER), _ORDER)
    tall += 1
    repeats = 1 if device.is_host else 8  # so that waiting for a GPU is a small part of the time

    def seconds(left: Any, right: Any) -> float:
        def run() -> float:
            products = [left @ right for _ in range(repeats)]
            return float(products[-1][0, 0])  # reading it waits for the device

        return best_seconds(run, 3) / repeats

    return Rates(2 * _ORDER**3 / seconds(A, A), 2 * MEASURED_BYTES / seconds(tall, A[:, :1]))


def features_per_pass(device: Device, size: int) -> float:
    """Measured once in a process, for the first X of `size` bytes that makes it worth knowing."""
    if size < 4 * MEASURED_BYTES:
        return USUAL.features_per_pass
    if str(device) not in _measured:
        _measured[str(device)] = measure(device).features_per_pass
    return _measured[str(device)]
