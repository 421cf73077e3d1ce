"""CalmClassifier: CALM for two classes or more."""

from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from sklearn.base import ClassifierMixin

from calm_jax.estimator import CalmEstimator
from calm_jax.inputs import RecordTable
from calm_jax.labels import column_name, find_classes
from calm_jax.outcomes import Outcome, outcome_of
from common_jax.data.columns.flags import outcome_name


class CalmClassifier(ClassifierMixin, CalmEstimator):
    """Each component of a record is read alone, and the logit is the sum of their terms.

    A term has up to three channels: a curve for numbers, weights for words, and a head on a
    language model's states. They are fitted on a frozen backbone, and LoRA may then be tuned.
    The arguments from `epochs` to `head_learning_rate` concern that second stage, which is the
    only one under `recipe="paper"`.

    Args:
        backbone: a Hub name or a folder: a decoder, such as Qwen3, or an encoder, such as
            ModernBERT. "auto" is a small encoder on a CPU, and Qwen3-0.6B-Base on an accelerator.
        num_layers: keep only the backbone's first layers.
        epochs: the most passes over the training records.
        batch_size: the most records in one update, over all devices.
        balance: subsample each class to the rarest one's size. The intercept is corrected for it.
        patience: stop after this many epochs with no better validation AUC-PR; None never stops.
        seed: fixes the hold-out, folds and bags, the subsample, the order, LoRA and dropout.
        lora_rank: the adapters' rank.
        lora_alpha: an adapter's output is scaled by `lora_alpha / lora_rank`.
        lora_dropout: dropout on the adapters' inputs.
        lora_targets: "all", "attention", "mlp", or matrices' names such as "q_proj". "none" keeps
            the backbone frozen, so each distinct text is read once. "auto" tunes it only if the
            language channel earns that, and it would not take long.
        learning_rate: the adapters' peak rate.
        head_learning_rate: the heads' peak rate. CALM²'s projections take a third of it.
        variant: "calm"; "calm2", which adds pairs of embeddings; "text_pairs", which adds pairs of
            texts; "distill", CALM taught by a black box; or "black_box", which reads whole records.
        pairs: the pairs to model, as "a & b, a & c" or [("a", "b"), ("a", "c")], or "none". By
            default, those that cross-validation confirms; in "calm2" and "text_pairs", all.
        pair_rank: CALM²'s R, the size of a component's projection.
        pair_weight: beta, the pairs' share of the logit.
        pair_learning_rate: the peak rate of CALM²'s pair heads.
        teacher: the folder of a saved black box, or of its run. Without it "distill" trains one,
            with these settings. With it, the variants with pairs are distilled too.
        distill_temperature: T, which softens the teacher's and the student's probabilities.
        distill_alpha: the teacher's share of the loss.
        init_from: the folder of a saved model, or of its run, whose adapters training starts from.
        init_head: also start every head as that model's, which must be a black box.
        text_column: a column of whole notes, to split into a component a section. A plain list of
            notes is split without it.
        sections: the headings to split at: "general", "admission", "discharge", a list of your
            own, or a dict from each to its synonyms.
        weight_decay: AdamW's.
        redraw: draw a new balanced subsample each epoch, not the paper's single one.
        validation_fraction: the share that `fit` holds out when it is given no validation set.
        prompts: for a component, the name or question to read before its text, instead of its name.
        max_segment_tokens: a longer text is read in pieces. With EOS pooling it loses its end,
            with a warning that counts such texts.
        max_record_tokens: the same for a black box's record, or a pair of texts; by default, all
            that the backbone can read.
        check_leaks: refuse columns that look like ids. Warn of records that validation repeats, of
            columns that tell the label, and that a `teacher` or `init_from` may know held-out ones.
        share_prefixes: False trains on the paper's packing, which computes every token.
        token_budget: the most tokens that a device takes at once; by default, what fits.
        dtype: "auto" is bfloat16 on accelerators and float32 on CPU.
        attention: an implementation of `calm_kernels.packed_attention`.
        remat: recompute each layer in the backward pass, to save memory; by default, if need be.
        data_axis: devices that split the records; by default, all that the other axes leave.
        fsdp_axis: devices that split both the records and the frozen weights.
        tensor_axis: devices that split the attention heads and the MLP.
        checkpoint_dir: save progress here, and resume from what the same fit left here.
        checkpoint_seconds: the time between saves within an epoch.
        profile_dir: write a trace of five training steps here.
        verbose: show a progress bar.
        recipe: "auto", or "paper" for the paper's model. It sets the next three defaults.
        channels: any of "numbers", "words" and "language". The paper has only the last.
        pooling: "mean", of the states of a text's own tokens, or the paper's "eos".
        bags: refits on reweighted patients. The model is their mean, and their spread gives bands.
        kinds: for a component, "number", "category", "text" or "constant", instead of a guess.
        monotone: for a component of numbers, "increasing" or "decreasing".
        learn_from_validation: unless fine-tuning is kept, fit the channels to a given validation
            set too. Its scores are then cross-validated. Records that `fit` holds out always count.
        cache_dir: keeps frozen mean states. None is `$CALM_CACHE`, or memory; False keeps none.
        class_weight: "balanced", or a weight by class, which multiplies each record's in the loss.
            Risks stay those of the records as they were given.
        callbacks: functions of a step's number and a dict of its figures, called as training goes.
        weights_are_counts: a weight is how many times a record occurred. By default weights are
            relative, so that their scale changes nothing.
        tuned_layers: put adapters on only so many layers at the top; None is all. The layers below
            then read each text once, and a temporary file keeps their states until `fit` ends.
        score_channels: also refit without each channel, for `channel_scores_`.
        pooled_layers: how many of the backbone's layers feed the language channel.
        outcome_name: what a report calls the outcome; by default, the name of `y`.
        causes, times, time_unit: for `CalmSurvival`.

    Attributes:
        classes_: the sorted labels.
        feature_names_in_: the components.
        terms_: each term's name and its components, in the order of `contributions`.
        backbone_, lora_targets_, tuned_layers_: what the model has, where "auto" has chosen.
            `backbone_` is None if no component needs one.
        variant_: the variant that was trained.
        intercept_: the mean training record's logit; with more than two classes, one a class.
        history_: loss, validation AUC-PR and throughput of each epoch.
        selected_epoch_: the epoch whose weights are kept; 0 if fine-tuning did not help.
        kinds_: each component's kind; empty for the paper's model.
        channel_scores_: AUC-PR on the folds that chose the penalties, corrected for that choice if
            the signal is weak: with "all" channels and, under `score_channels`, without each.
        leaks_: a sentence for each column that all but gave the label away.
        validation_logits_: the validation records' logits, without edits, and from folds that left
            them out if `learnt_from_validation_`. Only `fit` sets it.
        file_reader_: the `source` and `options` with which a run read its file, or None.
        teacher_: the black box that `fit` distilled, or None.
        edits_: the log of corrections, which `edit_log` gives as a table.
        profile_: what each component looked like in training, for `drift`.
    """

    _kind = "classes"

    def decision_function(self, X: RecordTable) -> Float[np.ndarray, "records *classes"]:
        """The log-odds of the second class; with more classes, logits that sum to zero."""
        return self.logits_from(self.contributions(X))

    def predict_proba(self, X: RecordTable) -> Float[np.ndarray, "records classes"]:
        """Each class's probability, at the training records' natural prevalence."""
        logits = self._logits(X)
        return self.model_.outcome.probabilities(logits)

    def predict(self, X: RecordTable) -> Shaped[np.ndarray, "records"]:
        """The most probable class."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def _outcome_of(self, y: Any, records: int) -> Outcome:
        classes, name = find_classes(y, records), column_name(y)
        name = outcome_name(name, classes[1]) if len(classes) == 2 else name
        return outcome_of(classes, self.outcome_name or name)

    def _keep_classes(self, y: Any = None) -> None:
        classes = self.model_.outcome.classes
        self.classes_ = np.array(classes) if y is None else find_classes(y, len(y))
