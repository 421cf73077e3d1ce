"""Flash attention for Hopper GPUs, in Pallas's Mosaic GPU dialect. Every pass skips empty tiles."""

from calm_kernels.flash import differentiable, with_wider_heads
from calm_kernels.mosaic_gpu.backward import backward
from calm_kernels.mosaic_gpu.blocks import padded_width, tile_shape
from calm_kernels.mosaic_gpu.forward import forward

__all__ = ["attend", "tile_shape"]

attend = with_wider_heads(differentiable(forward, backward), padded_width)
