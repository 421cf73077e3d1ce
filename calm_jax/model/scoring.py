"""The name under which the estimator imports `Encoder`."""

from common_jax.backbones.encoder import Encoder

Scorer = Encoder
