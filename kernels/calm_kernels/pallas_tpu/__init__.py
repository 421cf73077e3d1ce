"""Flash attention for TPUs, in Pallas. Every pass takes one grid step for each listed tile."""

from calm_kernels.flash import differentiable
from calm_kernels.pallas_tpu.backward import backward
from calm_kernels.pallas_tpu.forward import forward
from calm_kernels.pallas_tpu.walk import tile_shape

__all__ = ["attend", "tile_shape"]

attend = differentiable(forward, backward)
