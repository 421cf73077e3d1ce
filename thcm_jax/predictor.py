"""ThcmPredictor, the estimator."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from common_jax.backbones.text_vectors import DEFAULT_BERT, TextEncoder
from common_jax.data.admissions.tidy import Admissions, tidy_admissions, training_cohort
from common_jax.data.reading.cells import component_text
from common_jax.errors import InputError
from common_jax.stored_model import Base, read_model, write_model
from common_jax.training.checkpoints import Checkpoints
from common_jax.training.identity import MACHINE_SETTINGS, run_identity
from common_jax.training.memory import memory_advice
from thcm_jax import storage
from thcm_jax.conformal import Calibration
from thcm_jax.fitting import fit_model
from thcm_jax.graph_export import Graph, Trajectory, build_graph
from thcm_jax.histories import CODES, PROPOSITIONS
from thcm_jax.node_reading import NodeReader, check_lengths
from thcm_jax.patient_roles import assign_roles
from thcm_jax.propositions.extraction import Extractor, rule_propositions
from thcm_jax.settings import check_settings
from thcm_jax.trained_model import TrainedModel

AdmissionTable: TypeAlias = pd.DataFrame | Sequence[Mapping[str, Any]] | Admissions
Folder: TypeAlias = str | os.PathLike[str]

# Training does not depend on these.
_LEVEL = ("epsilon", "conformal")
_REPORTED = ("history_", "selected_epoch_", "counts_", "warnings_")
_SCORE_FEWER = "Score fewer patients at a time (in `predict`, lower --chunk_rows)."


class ThcmPredictor(BaseEstimator):
    """Predicts the ICD-9 codes of a patient's next admission from earlier notes and codes.

    Every method takes a table of `patient_id`, `time`, `codes` and `note`, a row an admission.

    Args:
        epsilon: the share of true codes that a set may miss. It can change after training.
        conformal: "risk_control", "pooled", "per_code" or "none". It can change after training.
        backbone: a BERT checkpoint, as a Hub name or a folder. It is not trained.
        num_layers: keep only BERT's first layers.
        epochs: the most passes over the patients. The temperature reaches 0.1 at the end of them.
        batch_size: an update holds the admissions of this many average patients.
        patience: stop after this many epochs with no better NDCG; None never stops.
        seed: fixes the held-out patients, the starting weights, the order and the noise.
        learning_rate: the peak rate.
        weight_decay: AdamW's.
        dropout: on the nodes' features and the admission's embedding.
        hidden_size: d', the width of a node.
        edge_rank: the width of the edge scorers.
        focal_alpha: the weight of true codes in the focal loss.
        focal_gamma: how far the focal loss discounts easy codes.
        acyclicity_weight: of the NOTEARS penalty.
        sparsity_weight: of the L1 penalty on the edges within an admission.
        parent_fit_weight: of the term that ties edges to dependencies; 0 is the paper's form.
        edges: "optional_parent" lets a node have no parent; "paper" is the plain softmax.
        use_bert: False gives each string a learned row, in place of its BERT vector.
        use_codes: False reads no codes, and so has no seen-before term.
        use_propositions: False reads no notes.
        use_graph: False has no edges and passes no messages.
        seen_before: add a learned term to the logit of each code that the patient has had.
        max_propositions: the most that are read of an admission.
        max_codes: the most that are read of an admission. Targets have no cap.
        extractor: from a list of section texts to a list of each one's propositions.
        keywords: the section score's, in place of the built-in list.
        validation_fraction: the share of patients that `fit` holds out if given no `validation`.
        calibration_share: the share of held-out patients who calibrate; the rest stop training.
        cache_dir: where BERT's vectors are kept. None is the user's cache; False keeps none.
        data_axis: devices that split the patients; by default, all that `fsdp_axis` leaves.
        fsdp_axis: more devices that split the patients.
        tensor_axis: must be 1.
        checkpoint_dir: save progress here, and resume from what the same fit left here.
        checkpoint_seconds: the longest time between checkpoints.
        profile_dir: write a trace of five training steps here.
        verbose: show a progress bar.

    Attributes:
        vocabulary_: the training patients' codes, sorted.
        calibration_: the calibration patients' scores.
        history_: loss, NDCG on the stopping patients and throughput of each epoch.
        selected_epoch_: the epoch with the best NDCG, whose weights are kept.
        temperature_: that epoch's temperature.
        counts_: the training inputs that the caps left out.
        warnings_: what weakens this fit, such as too few patients.
    """

    def __init__(
        self,
        epsilon: float = 0.1,
        conformal: str = "risk_control",
        backbone: Folder = DEFAULT_BERT,
        num_layers: int | None = None,
        epochs: int = 50,
        batch_size: int = 16,
        patience: int | None = 5,
        seed: int = 0,
        *,
        learning_rate: float = 3e-3,
        weight_decay: float = 1e-5,
        dropout: float = 0.1,
        hidden_size: int = 64,
        edge_rank: int = 16,
        focal_alpha: float = 0.25,
        focal_gamma: float = 2.0,
        acyclicity_weight: float = 0.01,
        sparsity_weight: float = 0.001,
        parent_fit_weight: float = 1.0,
        edges: str = "optional_parent",
        use_bert: bool = True,
        use_codes: bool = True,
        use_propositions: bool = True,
        use_graph: bool = True,
        seen_before: bool = True,
        max_propositions: int = 50,
        max_codes: int = 30,
        extractor: Extractor | None = None,
        keywords: Sequence[str] | None = None,
        validation_fraction: float = 0.2,
        calibration_share: float = 0.5,
        cache_dir: Folder | bool | None = None,
        data_axis: int | None = None,
        fsdp_axis: int = 1,
        tensor_axis: int = 1,
        checkpoint_dir: Folder | None = None,
        checkpoint_seconds: float = 300,
        profile_dir: Folder | None = None,
        verbose: bool = True,
    ) -> None:
        self.epsilon = epsilon
        self.conformal = conformal
        self.backbone = backbone
        self.num_layers = num_layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.patience = patience
        self.seed = seed
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.hidden_size = hidden_size
        self.edge_rank = edge_rank
        self.focal_alpha = focal_alpha
        self.focal_gamma = focal_gamma
        self.acyclicity_weight = acyclicity_weight
        self.sparsity_weight = sparsity_weight
        self.parent_fit_weight = parent_fit_weight
        self.edges = edges
        self.use_bert = use_bert
        self.use_codes = use_codes
        self.use_propositions = use_propositions
        self.use_graph = use_graph
        self.seen_before = seen_before
        self.max_propositions = max_propositions
        self.max_codes = max_codes
        self.extractor = extractor
        self.keywords = keywords
        self.validation_fraction = validation_fraction
        self.calibration_share = calibration_share
        self.cache_dir = cache_dir
        self.data_axis = data_axis
        self.fsdp_axis = fsdp_axis
        self.tensor_axis = tensor_axis
        self.checkpoint_dir = checkpoint_dir
        self.checkpoint_seconds = checkpoint_seconds
        self.profile_dir = profile_dir
        self.verbose = verbose

    @memory_advice("Lower batch_size, hidden_size or max_propositions.")
    def fit(self, admissions: AdmissionTable, validation: AdmissionTable | None = None) -> Self:
        """Trains each admission to predict the next, then calibrates the sets.

        The patients of `validation`, or else held-out ones, are divided: some stop training, and
        the others calibrate. Patients with one admission are left out.
        """
        settings = self.get_params(deep=False)
        check_settings(settings)
        cohort = training_cohort(tidy_admissions(admissions))
        held_out = None if validation is None else _scorable(tidy_admissions(validation))
        roles = assign_roles(
            cohort, held_out, self.validation_fraction, self.calibration_share, self.seed
        )
        parts = roles.training, roles.stopping, roles.calibration
        for part in parts:
            check_lengths(part.history())
        encoder, base = self._load_encoder(self.backbone, None) if self.use_bert else (None, None)
        described, checkpoints = self._model_settings(), None
        if self.checkpoint_dir is not None:
            checkpoint = {"backbone": base and base.weights_fingerprint}
            identity = run_identity(described | checkpoint, *(p.fingerprint() for p in parts))
            checkpoints = Checkpoints(
                self.checkpoint_dir, identity, seconds=self.checkpoint_seconds
            )

        caps = {
            PROPOSITIONS: self.max_propositions * self.use_propositions,
            CODES: self.max_codes * self.use_codes,
        }
        reader = NodeReader(
            {kind: int(cap) for kind, cap in caps.items() if cap},
            self.extractor or rule_propositions,
            described["keywords"],
            encoder.encode if encoder else None,
            sorted({code for codes in roles.training.table["codes"] for code in codes}),
        )
        fitted = fit_model(settings, reader, roles, checkpoints)
        self._adopt(fitted.model, fitted.calibration, described, base, None)
        self.history_, self.selected_epoch_ = fitted.trained.history, fitted.trained.selected_epoch
        self.resumed_from_step_ = fitted.trained.resumed_from_step
        self.counts_, self.warnings_ = fitted.counts, fitted.warnings
        self.stopping_patients_ = roles.stopping.patients
        self.calibration_patients_ = roles.calibration.patients
        # Logs now, and not at the first prediction, if the level cannot be met.
        self.calibration_.thresholds(self.epsilon, self.conformal)
        return self

    @memory_advice(_SCORE_FEWER)
    def predict_proba(self, history: AdmissionTable) -> pd.DataFrame:
        """Each code's probability in the admission that follows each patient's last row.

        Patients come in the order of their first rows, and codes in that of `vocabulary_`.
        """
        check_is_fitted(self)
        tidy = tidy_admissions(history)
        patients, codes = pd.Index(tidy.patients, name="patient_id"), pd.Index(self.vocabulary_)
        table = pd.DataFrame(self.model_.probabilities(tidy), patients, codes.rename("code"))
        return _as_given(table, history)

    def predict_sets(
        self, history: AdmissionTable, epsilon: float | None = None, conformal: str | None = None
    ) -> pd.Series:
        """Each patient's calibrated set, as a list of codes with the most probable first."""
        return self.sets_from(self.predict_proba(history), epsilon, conformal)

    def sets_from(
        self,
        probabilities: pd.DataFrame,
        epsilon: float | None = None,
        conformal: str | None = None,
    ) -> pd.Series:
        """The sets for `predict_proba`'s table, for a caller that wants several in one pass."""
        check_is_fitted(self)
        if probabilities.columns.tolist() != self.vocabulary_.tolist():
            raise InputError("sets_from needs predict_proba's table, with its columns unchanged.")
        values = probabilities.to_numpy()
        level = self.epsilon if epsilon is None else epsilon
        inside = self.calibration_.sets(values, level, conformal or self.conformal)
        sets = [
            self.vocabulary_[chosen][np.argsort(-row[chosen], kind="stable")].tolist()
            for row, chosen in zip(values, inside, strict=True)
        ]
        return pd.Series(sets, probabilities.index, dtype=object, name="codes")

    def graph(self, history: AdmissionTable) -> Graph:
        """The patients' graphs, with hard edges and no cycle: dependencies, not proven causes."""
        return build_graph(self.trajectories(history))

    @memory_advice(_SCORE_FEWER)
    def trajectories(self, history: AdmissionTable) -> list[Trajectory]:
        """The weight of every candidate edge, from which `graph` takes the heaviest."""
        check_is_fitted(self)
        return self.model_.trajectories(tidy_admissions(history))

    def save(self, folder: Folder) -> None:
        """Writes all that `load` needs beyond BERT and an extractor of your own."""
        check_is_fitted(self)
        check_settings(self.get_params(deep=False))
        description, arrays = storage.model_contents(self.model_, self.calibration_)
        description |= {
            "settings": self._fitted_settings | {name: getattr(self, name) for name in _LEVEL},
            "training": {name: getattr(self, name) for name in _REPORTED},
        }
        write_model(folder, "thcm", self._base, description, arrays, self._file_reader)

    @classmethod
    def load(cls, folder: Folder, **changes: Any) -> Self:
        """Opens a saved model.

        Keywords set the level (`epsilon`, `conformal`), where BERT now is (`backbone`), the
        `extractor` that it was trained with, and how it runs here, such as `cache_dir`.
        """
        free = {*_LEVEL, "backbone", "extractor", *MACHINE_SETTINGS} & set(cls().get_params())
        if fixed := sorted(set(changes) - free):
            raise InputError(f"A saved THCM-CAL model takes {sorted(free)}, and not {fixed}.")
        stored = read_model(folder, "thcm")
        settings, encoder = stored.description["settings"], None
        self = cls(**(settings | {"extractor": None} | changes))
        check_settings(self.get_params(deep=False))
        base = stored.base
        if base is not None:
            self.backbone, revision = stored.base_location(changes.get("backbone"))
            encoder, base = self._load_encoder(self.backbone, revision)
            stored.check_base(base)
        encode = encoder.encode if encoder else None
        model, calibration = storage.restore_model(stored, self.get_params(deep=False), encode)
        self._adopt(model, calibration, settings, base, stored.reader)
        for name in _REPORTED:
            setattr(self, name, stored.description["training"][name])
        return self

    def _load_encoder(self, name: Folder, revision: str | None) -> tuple[TextEncoder, Base]:
        cache: Any = True if self.cache_dir is None else self.cache_dir
        encoder = TextEncoder(name, self.num_layers, cache, revision=revision)
        return encoder, Base.of(encoder)

    def _model_settings(self) -> dict[str, Any]:
        skipped = ("backbone", *_LEVEL, *MACHINE_SETTINGS)
        settings = {k: x for k, x in self.get_params(deep=False).items() if k not in skipped}
        keywords = None if self.keywords is None else sorted(self.keywords)
        return settings | {
            "extractor": storage.extractor_name(self.extractor),
            "keywords": keywords,
        }

    def _adopt(
        self,
        model: TrainedModel,
        calibration: Calibration,
        settings: dict[str, Any],
        base: Base | None,
        file_reader: dict[str, Any] | None,
    ) -> None:
        self.model_, self.calibration_, self.temperature_ = model, calibration, model.temperature
        self.vocabulary_ = np.array(model.reader.vocabulary, dtype=object)
        # A later set_params must not change what `save` says of the trained model.
        self._fitted_settings, self._base, self._file_reader = settings, base, file_reader


def _scorable(validation: Admissions) -> Admissions:
    """A small cohort may leave validation no patient with two admissions: that only warns."""
    table = validation.table
    if (table["patient_id"].duplicated() & (table["codes"].map(len) > 0)).any():
        return training_cohort(validation)
    return validation.of_patients([])


def _as_given(table: pd.DataFrame, history: AdmissionTable) -> pd.DataFrame:
    """Puts back the caller's own ids and order, which tidying turns into sorted text."""
    if isinstance(history, Admissions) or table.empty:
        return table
    ids = pd.DataFrame(history)["patient_id"].drop_duplicates()
    rows = pd.Series(
        table.index.get_indexer(ids.map(component_text)), pd.Index(ids, name="patient_id")
    )
    rows = rows[rows >= 0].drop_duplicates()
    return table.iloc[rows].set_axis(rows.index) if len(rows) == len(table) else table
