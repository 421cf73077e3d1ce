"""The loop, on a line fitted by least squares."""

import numpy as np
import pytest
import torch

from common_jax.errors import TrainingError
from common_jax.training.loop import Batch
from tests.line_task import RATES, START, Line, run, squared_error


def test_updates_match_torchs_adamw_with_clipping_and_the_linear_schedule():
    task = Line([1, 2, 3, 4])
    params = {name: torch.tensor(x, requires_grad=True) for name, x in START.items()}
    groups = [{"params": [params[name]], "lr": rate} for name, rate in RATES.items()]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.1)
    factors = [0.25, 0.5, 0.75, 1, *np.linspace(1, 0, 38)[1:]]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factors[step])
    for x in np.concatenate([task.inputs(epoch) for epoch in (1, 2, 3, 4)]):
        optimizer.zero_grad()
        squared_error(params, None, torch.tensor(x)).backward()
        torch.nn.utils.clip_grad_norm_(params.values(), 1.0)
        optimizer.step()
        schedule.step()
    for name, found in run(task).params.items():
        np.testing.assert_allclose(found, params[name].detach(), rtol=1e-4)


@pytest.mark.parametrize(("patience", "epochs", "selected"), [(1, 3, 2), (2, 4, 2), (None, 6, 5)])
def test_the_best_epoch_is_kept_and_patience_stops_training(patience, epochs, selected):
    task = Line([0.1, 0.5, 0.5, 0.2, 0.9, 0.3])
    trained = run(task, patience)
    assert (len(trained.history), trained.selected_epoch) == (epochs, selected)
    assert trained.params["slope"][0] == task.slopes[selected]


def test_an_update_may_make_its_microbatches_from_the_current_parameters():
    slopes = []

    class Looking(Line):
        def batches(self, epoch, start):
            for batch in super().batches(epoch, start):

                def microbatches(params, batch=batch):
                    slopes.append(float(params["slope"][0]))
                    yield from batch.microbatches

                yield Batch(microbatches, batch.counts)

    task = Looking([1, 2])
    assert run(task).params == run(Line([1, 2])).params
    assert (slopes[0], slopes[10]) == (0.5, task.slopes[1])


def test_the_history_adds_up_the_tasks_own_counts():
    (row,) = run(Line([0.25])).history
    assert (row["epoch"], row["step"], row["points"], row["validation_score"]) == (1, 10, 40, 0.25)
    assert row["points_per_second"] == pytest.approx(40 / row["seconds"])


def test_a_validation_score_that_is_not_a_number_selects_nothing():
    with pytest.raises(TrainingError, match="validation_score is nan after epoch 2"):
        run(Line([0.5, np.nan]))


def test_the_bar_shows_throughput_and_time_left_and_a_trace_is_written(tmp_path, capsys):
    run(Line([1]), profile_dir=str(tmp_path))
    bar = capsys.readouterr().err
    assert "points/s" in bar
    assert "<00:00" in bar
    assert list(tmp_path.rglob("*.xplane.pb"))
