"""A trained model as a sum: an intercept, and centred terms for components and pairs.

A component's term is the sum of its channels: the network's head for the language channel, and
sparse weights for the numbers and words channels.
"""

import dataclasses
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from calm_jax.labels import Weights
from calm_jax.model.channels.features import Features
from calm_jax.model.outcomes import Outcome
from calm_jax.model.segments import Segmenter
from calm_jax.model.states import StateTable, state_table
from calm_jax.model.variants import Form
from calm_jax.tuning.network import Readings, Standardiser, with_numbers
from common_jax.backbones.encoder import Encoder
from common_jax.training.step import Params

TermValues = Float[np.ndarray, "records terms outputs"]
TermErrors = Float[np.ndarray, "records columns bags outputs"]

_PRODUCTS_AT_ONCE, _RECORDS_AT_ONCE = 2**22, 8192


@dataclasses.dataclass(frozen=True)
class Centres:
    """Means over the training records, at natural prevalence, that terms are measured from.

    A constant could move between a head and the bias, and a linear part between a pair and its
    main terms, and change no prediction. These means settle where each belongs.

    Attributes:
        projection_means: the means of CALM²'s U_i h_i.
        score_means: the network's mean scores, with those projections centred.
        intercept: the mean training record's logit.
        sparse_means: the means of the numbers and words channels.
        spreads: each term's standard deviation, and then the logit's, for judging drift.
    """

    projection_means: Float[np.ndarray, "columns rank"]
    score_means: Float[np.ndarray, "terms outputs"]
    intercept: Float[np.ndarray, "outputs"]
    sparse_means: Float[np.ndarray, "terms outputs"]
    spreads: Float[np.ndarray, "terms+1 outputs"] | None = None


@dataclasses.dataclass(frozen=True)
class Bags:
    """How far each refit lies from the model, scaled so that their spread is the model's error."""

    weights: Float[np.ndarray, "keys bags outputs"]
    heads: Float[np.ndarray, "columns hidden bags outputs"]
    means: Float[np.ndarray, "columns bags outputs"]


class Read(NamedTuple):
    """All that a model's terms need of some records."""

    table: StateTable
    sparse: TermValues  # the numbers and words channels, not centred
    numbers: Float[np.ndarray, "records columns shapes"] | None


@dataclasses.dataclass(frozen=True)
class AdditiveModel:
    """Logits are `centres.intercept + terms.sum(axis=1)`.

    Attributes:
        scorer: None if no component has a language channel.
        features: how the numbers and words channels read; None for the paper's model.
        weights: one for each of the features' keys.
        cache: a folder that keeps the states of the texts that it scores.
    """

    outcome: Outcome
    scorer: Encoder | None
    segmenter: Segmenter
    params: Params
    standardiser: Standardiser
    centres: Centres | None = None  # until training ends
    features: Features | None = None
    weights: Float[np.ndarray, "keys outputs"] | None = None
    bags: Bags | None = None
    cache: Path | None = None

    @property
    def form(self) -> Form:
        return self.segmenter.form

    @property
    def intercept(self) -> Float[np.ndarray, "outputs"]:
        assert self.centres is not None
        return self.centres.intercept

    @property
    def has_spans(self) -> bool:
        """Whether any term can be dealt out to parts of its text."""
        return any(map(self.reads_in_parts, self.form.components))

    def reads_in_parts(self, component: str) -> bool:
        """Whether parts of a component's text have shares. If not, the whole text has the term."""
        if self.form.whole:
            return False
        by_token = self.segmenter.pooling == "mean"
        if self.features is None:
            return by_token
        channels = self.features.channels_of(component)
        is_text = self.features.kinds[component] == "text"
        return is_text and ("words" in channels or (by_token and "language" in channels))

    def read(self, texts: pd.DataFrame, table: StateTable | None = None) -> Read:
        """Runs the backbone, unless its `table` is known."""
        if warn := table is None:  # Only training knows a table, and its texts are not new.
            table = StateTable.empty(len(texts), columns := len(self.form.joined))
            if self.scorer is not None:
                records = self.segmenter.prepare(texts, self.scorer.backbone)
                encoder = self.scorer.with_adapters(self.params["lora"])
                table = state_table(encoder, records, columns, self.cache)
        assert table is not None
        if self.features is None or self.weights is None:
            shape = len(texts), len(self.form.weights), self.outcome.outputs
            return Read(table, np.broadcast_to(0.0, shape), None)
        if warn:
            self.features.warn_of_unread_numbers(texts)
        numbers = self.features.shapes(texts) if "number_projections" in self.params else None
        sums = self.features.sums(texts, self.weights)
        return Read(table, self._by_term(sums, len(self.form.weights)), numbers)

    def raw_scores(self, read: Read) -> TermValues:
        """The paper's risk scores, l^1 - l^0: neither centred nor weighted."""
        weights = self.form.weights[:, None]
        return self._scores(self._readings(read)) + read.sparse / np.where(weights, weights, 1)

    def logits(
        self, read: Read, bias: Float[np.ndarray, "outputs"]
    ) -> Float[np.ndarray, "records outputs"]:
        """z, from the terms as they are before centring."""
        network = np.einsum("t,rto->ro", self.form.weights, self._scores(self._readings(read)))
        return network + read.sparse.sum(axis=1) + bias

    def terms(self, read: Read) -> TermValues:
        """What each component and each pair adds to the logit."""
        centres, readings = self.centres, self._readings(read)
        assert centres is not None
        deviations = readings.projections - centres.projection_means
        terms = self._scores(Readings(readings.logits, deviations))
        terms -= centres.score_means
        terms *= self.form.weights[:, None]
        if self.form.pair_rank:
            terms[:, : deviations.shape[1]] += np.einsum("rik,iko->rio", deviations, self._slopes())
        terms += read.sparse
        terms -= centres.sparse_means
        return terms

    def errors(self, texts: pd.DataFrame, table: StateTable) -> TermErrors:
        """How far each bag's terms lie from the model's. CALM²'s pairs have no bags."""
        assert self.bags is not None and self.features is not None
        heads = self.bags.heads
        flat = {"heads": {"weights": heads.reshape(*heads.shape[:2], np.prod(heads.shape[2:]))}}
        language = table.readings(flat, self.standardiser).logits
        errors = self._by_term(self.features.sums(texts, self.bags.weights), len(heads))
        errors += language.reshape(errors.shape) - self.bags.means
        return errors.astype(np.float32)

    def direction(self, column: int) -> Float[np.ndarray, "hidden outputs"]:
        """How a component's own term moves with its state."""
        head = self.outcome.contrast(self.params["heads"]["weights"][column].astype(np.float64))
        direction = self.form.weights[column] * head
        if self.form.pair_rank:
            direction += self.params["projections"][column] @ self._slopes()[column]
        return direction / self.standardiser.scales[column]

    def centred(
        self, population: Read, bias: Float[np.ndarray, "outputs"], weights: Weights | None = None
    ) -> Self:
        """The model whose terms average to zero over `population`, and sum to `logits`."""
        readings = self._readings(population)
        records = len(population.sparse)
        shares = np.full(records, 1 / records) if weights is None else weights / weights.sum()

        def mean(values: np.ndarray) -> np.ndarray:
            # Measured from the first record, a term that never varies has exactly its own mean.
            return values[0] + np.tensordot(shares, values - values[0], 1)

        means, scores = mean(readings.projections), mean(self.outcome.contrast(readings.logits))
        if self.form.pair_rank:
            deviations, (first, second) = readings.projections - means, self.form.members
            covariances = np.einsum("rik,rjk->ijk", shares[:, None, None] * deviations, deviations)
            pairs = np.einsum("pk,pko->po", covariances[first, second], self._pair_heads())
            scores = np.concatenate([scores, pairs])
        centres = Centres(
            projection_means=means,
            score_means=scores,
            intercept=mean(self.logits(population, bias)),
            sparse_means=mean(population.sparse),
        )
        terms = dataclasses.replace(self, centres=centres).terms(population)
        spreads = np.sqrt(np.vstack([mean(terms**2), mean(terms.sum(axis=1) ** 2)]))
        return dataclasses.replace(self, centres=dataclasses.replace(centres, spreads=spreads))

    def with_centred_bags(self, texts: pd.DataFrame, population: Read, weights: Weights) -> Self:
        """The model whose `errors` average to zero over these records."""
        if self.bags is None:
            return self
        means = self.bags.means
        for start in range(0, len(texts), _RECORDS_AT_ONCE):
            some = slice(start, start + _RECORDS_AT_ONCE)
            errors = self.errors(texts[some], population.table.take(some))
            means = means + np.tensordot(weights[some] / weights.sum(), errors, 1)
        return dataclasses.replace(self, bags=dataclasses.replace(self.bags, means=means))

    def scaled(self, slope: float) -> Self:
        """The model with every term `slope` times as large, and no change to its intercept."""
        params, bags = dict(self.params), self.bags
        params["heads"] = params["heads"] | {"weights": slope * params["heads"]["weights"]}
        if "pair_heads" in params:
            params["pair_heads"] = slope * params["pair_heads"]
        if bags is not None:
            # A unit of the outcome may lie beyond half precision.
            narrow = bags.weights if 0.1 < slope < 10 else bags.weights.astype(np.float32)
            bags = Bags(slope * narrow, slope * bags.heads, slope * bags.means)
        if (centres := self.centres) is not None:
            sizes = ("score_means", "sparse_means", "spreads")
            scaled = {
                name: slope * x for name in sizes if (x := getattr(centres, name)) is not None
            }
            centres = dataclasses.replace(centres, **scaled)
        weights = None if self.weights is None else slope * self.weights
        return dataclasses.replace(self, params=params, weights=weights, bags=bags, centres=centres)

    def with_intercept(self, intercept: Float[np.ndarray, "outputs"]) -> Self:
        assert self.centres is not None
        return dataclasses.replace(
            self, centres=dataclasses.replace(self.centres, intercept=intercept)
        )

    def _readings(self, read: Read) -> Readings:
        readings = read.table.readings(self.params, self.standardiser)
        return with_numbers(self.params, readings, read.numbers)

    def _by_term(self, by_component: np.ndarray, terms: int) -> np.ndarray:
        if self.form.whole:
            return by_component.sum(axis=1, keepdims=True)
        pairs = [(0, 0), (0, terms - by_component.shape[1])] + [(0, 0)] * (by_component.ndim - 2)
        return np.pad(by_component, pairs)

    def _scores(self, readings: Readings) -> TermValues:
        linear = self.outcome.contrast(readings.logits)
        if not self.form.pair_rank:
            return linear
        heads, (first, second), mains = self._pair_heads(), self.form.members, linear.shape[1]
        scores = np.empty((len(linear), len(self.form.weights), linear.shape[2]))
        scores[:, :mains] = linear
        step = 1 + _PRODUCTS_AT_ONCE // heads.size
        for start in range(0, len(scores), step):
            projections = readings.projections[start : start + step]
            products = projections[:, first] * projections[:, second]
            scores[start : start + step, mains:] = np.einsum("rpk,pko->rpo", products, heads)
        return scores

    def _slopes(self) -> Float[np.ndarray, "components rank outputs"]:
        """(m_i + d_i)(m_j + d_j) has the parts m_j d_i and m_i d_j, each of one component alone."""
        assert self.centres is not None
        means, heads = self.centres.projection_means, self.form.weights[-1] * self._pair_heads()
        slopes = np.zeros((*means.shape, heads.shape[2]))
        for own, other in (self.form.members, self.form.members[::-1]):
            np.add.at(slopes, own, means[other][..., None] * heads)
        return slopes

    def _pair_heads(self) -> Float[np.ndarray, "pairs rank outputs"]:
        return self.outcome.contrast(np.asarray(self.params["pair_heads"], np.float64))
