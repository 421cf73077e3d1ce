"""Runs THCM-CAL's ablations."""

import copy
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from common_jax.errors import InputError
from experiments.command_line.command import check_names
from experiments.sweeps.trials import Overrides, check_trials, run_trial

PROPOSITION_CAPS = (10, 20, 30, 40)
_ABLATIONS: dict[str, tuple[str, Overrides]] = {
    "full": ("THCM-CAL", {}),
    "no_graph": ("w/o graph", {"model.use_graph": False}),
    "no_bert": ("w/o BERT", {"model.use_bert": False}),
    "no_codes": ("w/o ICD", {"model.use_codes": False}),
    "no_propositions": ("w/o Proposition", {"model.use_propositions": False}),
    "no_calibration": ("w/o ConCalib", {"conformal.method": "none"}),
    "no_seen_before": ("w/o seen-before term", {"model.seen_before": False}),
    "no_parent_fit": ("w/o parent fit", {"loss.parent_fit_weight": 0.0}),
    "paper_edges": ("Plain softmax edges", {"model.edges": "paper"}),
    "paper_recipe": ("The paper's recipe", {"model.recipe": "paper"}),
    "as_in_paper": (
        "As in the paper",
        {
            "model.recipe": "paper",
            "model.edges": "paper",
            "model.seen_before": False,
            "loss.parent_fit_weight": 0.0,
            "conformal.method": "pooled",
        },
    ),
    **{
        f"propositions_{count}": (f"{count} propositions", {"model.max_propositions": count})
        for count in PROPOSITION_CAPS
    },
}
VARIANTS: dict[str, Overrides] = {name: overrides for name, (_, overrides) in _ABLATIONS.items()}
TITLES = {name: title for name, (title, _) in _ABLATIONS.items()}


def swept_keys(run: Path) -> set[str]:
    """The keys that a sweep set for the run at this place within its folder."""
    overrides = VARIANTS.get(run.parent.name, {})
    return {"seed", *overrides, "report.rivals"} if overrides else {"seed"}


def sweep_thcm(
    config: ConfigDict,
    variants: Sequence[str],
    seeds: Sequence[int],
    folder: Path,
    given_keys: Sequence[str] = (),
) -> dict[str, list[Path]]:
    """Finishes each variant's runs, one a seed, and returns their folders."""
    check_names("variants", variants, VARIANTS)
    if len(seeds) > 1 and not config.data.path:
        raise InputError(
            "Seeds share a table only if they share their patients, and each seed draws another "
            "synthetic cohort. Give one seed, or name your data as in --config=NAME.py:DATA."
        )
    chosen = {name: VARIANTS[name] for name in variants}
    check_trials(config, list(chosen.values()), given_keys)
    # The tables take the rivals from the full model's runs, so the others need not repeat them.
    ablated = copy.deepcopy(config)
    if config.report.get("rivals", "none") != "none":
        ablated.report.rivals = "logistic_regression"
    return {
        name: [
            run_trial(config if name == "full" else ablated, overrides, seed, folder / name)
            for seed in seeds
        ]
        for name, overrides in chosen.items()
    }
