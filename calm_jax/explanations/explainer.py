"""Every explanation of a set of records, from one pass of the model over them."""

from collections.abc import Iterable
from typing import Any

from calm_jax.explanations import (
    effects,
    gains,
    influence,
    pairs,
    phrases,
    record,
    values,
    wording,
)
from calm_jax.explanations.explanation import Explanation
from calm_jax.explanations.scored import ScoredRecords, check_component, check_count
from common_jax.errors import InputError


class Explainer:
    """What `CalmClassifier.explain` returns. Each method gives an `Explanation`.

    `show` limits a figure's rows, never a table's. With more than two classes, `of_class` chooses
    the class to explain; each method says what it does without one. With competing causes it
    chooses the cause, which by default is the first; or all, where a method takes a mean.
    """

    def __init__(self, scored: ScoredRecords, seed: int = 0) -> None:
        self.scored, self.seed = scored, seed

    def influence(self, *, of_class: Any = None, show: int = 50) -> Explanation:
        """Each component's mean absolute contribution, with a 95% interval by patient.

        Columns: `influence`, `low`, `high` and, in a model with pairs, `in_pairs`: the same mean
        for the sum of the component's pair terms. By default the mean is over the classes too.
        For a model with bags, the interval includes their spread. `low` is no more than held-out
        records bore out in training, and so 0 for a component that they did not tell from chance.
        """
        check_count("show", show)
        return influence.influence(self._of(of_class, or_all=True), of_class, show, self.seed)

    def effects(self, *, of_class: Any = None, show: int = 30) -> Explanation:
        """Odds ratios for two classes, hazard ratios for survival, and otherwise differences.

        A number's 10th and 90th percentiles are compared with its median, and a category's values
        with its commonest. Free texts are put in fifths by their term. All effects are of a
        component's own term, without its pairs.

        Columns: `component`, `value`, `reference`, `effect`, and its 95% interval `low` and `high`.
        """
        check_count("show", show)
        return effects.effects(self._of(of_class), of_class, show)

    def gains(self, *, of_class: Any = None, show: int = 50) -> Explanation:
        """What each component adds beside the others, in AUC-PR, R² or concordance. It needs `y`.

        A gain estimates what a refit without the component, and without its pairs, would lose on
        these records. So a component that another one repeats has little. If there is free text,
        the first row, "(all free text)", is for all the components of the kind "text" together.

        Columns: `gain`; `low` and `high`, a 95% interval for the chance in these patients; and
        `without`, the measure without the component.
        """
        check_count("show", show)
        if of_class is not None and not self.scored.outcome.has_causes:
            raise InputError("Gains are of all the classes. of_class is for competing causes.")
        return gains.gains(self._of(of_class, or_all=True), show, self.seed)

    def risk_by_value(self, component: str, *, of_class: Any = None, show: int = 20) -> Explanation:
        """What a component's own term adds for each of its values.

        Numbers are drawn as a curve. Of other values the figure takes the 20 commonest, or `show`
        of them: the very commonest, and others that span the range. Of free text it takes the
        highest and lowest scoring. The class is by default the one that the component moves most.

        Columns: `value`, `number` (for a curve), `records`, `contribution`, `risk` (if every other
        term is zero), `observed_rate` and `events` (given labels), and `shown`: why the figure has
        the value. A model with bags adds `low` and `high`, a 95% band for the chance in training.
        Two classes add `odds_ratio`, and long texts an `excerpt` of their deciding sentences.
        """
        check_count("show", show, least=2)
        return values.risk_by_value(self._of(of_class), component, of_class, show)

    def record(self, label: Any, *, of_class: Any = None, show: int = 15) -> Explanation:
        """A waterfall for the record with this index label, by default to its likeliest class.

        The table starts with the intercept and has every term, the largest first, with its `text`,
        its `contribution`, and the running `logit` and `probability`.
        """
        check_count("show", show)
        return record.waterfall(self._of(of_class), self.scored.row(label), of_class, show, label)

    def highlights(self, label: Any, *, of_class: Any = None) -> phrases.Highlights:
        """The texts of the record with this index label, each word shaded by what it adds.

        A notebook shows it. Its `table` has the record's `spans`, by word.
        """
        row, scored = self.scored.row(label), self._of(of_class)
        return phrases.Highlights.of(scored, phrases.word_spans(scored, [row]), row, of_class)

    def phrases(self, component: str, *, of_class: Any = None, show: int = 16) -> Explanation:
        """The phrases of up to three words that raise and lower a component's term most.

        Columns: `phrase`, the `records` that have it, and its mean `contribution` in those. Phrases
        are ranked by that mean times the logarithm of `records`, and no two share a word. A
        component that is not told from chance has none, and the title says so. A denied phrase is
        counted apart, and its name ends in "(denied)".
        """
        check_count("show", show, least=2)
        return phrases.leading_phrases(self._of(of_class), None, component, of_class, show)

    def pairs(self, *, of_class: Any = None, show: int = 20) -> Explanation:
        """Pair terms ranked by their mean absolute contribution, as in `influence`."""
        check_count("show", show)
        return pairs.pair_ranking(self._of(of_class, or_all=True), of_class, show, self.seed)

    def pair_matrix(self) -> Explanation:
        """The strengths of `pairs` as a heatmap, with a row and a column for each component."""
        return pairs.pair_matrix(self.scored)

    def pair(self, first: str, second: str, *, of_class: Any = None, show: int = 8) -> Explanation:
        """One pair's term, which the model computes on a grid of `show` texts a side.

        The texts are quantiles of numbers, the commonest values, or free texts from the records
        that the pair moves most. A cell may join two texts that no record has together.
        """
        check_count("show", show, least=2)
        return pairs.pair_heatmap(self._of(of_class), first, second, of_class, show)

    def what_if(
        self, label: Any, component: str, texts: Any, *, of_class: Any = None
    ) -> Explanation:
        """A record's exact risk if `component` had another text, or each of a list of them.

        Columns: `component`, and `text`, `logit` and `probability`, each with a `new_` twin.
        """
        several = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
        row, new = self.scored.row(label), list(texts) if several else [texts]
        if not new:
            raise InputError('Give at least one new text; "" leaves the component empty.')
        check_component(component, self.scored.components)
        changes = [(row, component, self.scored.columns.cell(component, text)) for text in new]
        return record.what_if(self._of(of_class), [changes], of_class)[0]

    def wording_audit(self, *, least_gap: float = wording.LEAST_GAP, show: int = 20) -> Explanation:
        """Values that nearly match a commoner one, but whose contribution is `least_gap` from its.

        They differ in case or punctuation, an abbreviation in brackets, the order of a list, or
        one letter of a long word. Values over 200 characters are not compared.
        """
        check_count("show", show)
        return wording.wording_audit(self.scored, least_gap, show)

    def curves(self) -> dict[str, Explanation]:
        """The "roc", "precision_recall", "calibration" and "decision" curves.

        A regressor has "predictions", "residuals" and "errors". A survival model has
        "kaplan_meier", "calibration", "decision" and "proportional_hazards". With competing causes
        it has the last three and "incidence" for each, as in "incidence:relapse".
        """
        scored = self.scored
        if scored.labels is None:
            raise InputError("Curves need outcomes: call explain(X, y).")
        models = {"Model": scored.probabilities()}
        return scored.outcome.reporting.curves(scored.labels, models, scored.counts, scored.groups)

    def _of(self, cause: Any, or_all: bool = False) -> ScoredRecords:
        """The records under one competing cause. With none chosen, under the first `or_all`."""
        scored = self.scored
        if not scored.outcome.has_causes or (cause is None and or_all):
            return scored
        return scored.of_cause(0 if cause is None else scored.output(cause, scored.intercept))

    def __repr__(self) -> str:
        return f"Explainer(records={len(self.scored.texts)}, terms={len(self.scored.terms)})"

    def _repr_html_(self) -> str:
        if self.scored.black_box:
            return f"<p>{len(self.scored.texts):,} records, scored by a black box. Try what_if.</p>"
        return self.influence(show=15)._repr_html_()
