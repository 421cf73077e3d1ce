"""Flash attention for NVIDIA GPUs, in Pallas's Triton dialect. Every pass skips empty tiles."""

from calm_kernels.flash import differentiable, with_wider_heads
from calm_kernels.pallas_gpu.backward import backward
from calm_kernels.pallas_gpu.blocks import padded_width, tile_shape
from calm_kernels.pallas_gpu.forward import forward

__all__ = ["attend", "tile_shape"]

attend = with_wider_heads(differentiable(forward, backward), padded_width)
