"""The device that the torch peers run on: the one that JAX runs on."""

import torch

from experiments.benchmarks.timing.contender import Unavailable


def torch_device(platform: str) -> torch.device:
    if platform == "cpu":
        return torch.device("cpu")
    if platform != "gpu" or not torch.cuda.is_available():
        raise Unavailable(f"torch {torch.__version__} cannot use this {platform.upper()}")
    return torch.device("cuda")


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()
