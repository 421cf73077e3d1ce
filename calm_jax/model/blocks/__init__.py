"""The blocks that a model adds up. Each is one class, for fitting, scoring, spans and storage."""

from calm_jax.model.blocks.block import Block
from calm_jax.model.blocks.curves import Curves
from calm_jax.model.blocks.keyed import Levels, Words
from calm_jax.model.blocks.language import Language
from calm_jax.model.blocks.pairs import Pairs
from calm_jax.model.blocks.surfaces import Surfaces

BLOCKS: dict[str, type[Block]] = {
    block.name: block for block in (Curves, Levels, Words, Language, Pairs, Surfaces)
}
