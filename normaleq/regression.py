"""An `Inference` pickled by 0.1.0 names its class by this module, so it must stay to open one."""

from normaleq.models.inference import Inference

__all__ = ["Inference"]
