import base64
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

from common_jax.reporting.figures import (
    HIGHLIGHT,
    figure_bytes,
    history_image,
    image_uri,
    styled_axes,
)
from common_jax.reporting.row_figure import Row, row_figure

HISTORY = [{"epoch": 1, "loss": 0.7}, {"epoch": 2, "loss": None}, {"epoch": 3, "loss": 0.5}]


def svg(uri):
    return base64.b64decode(uri.removeprefix("data:image/svg+xml;base64,")).decode()


def test_text_in_a_figure_shows_as_typed():
    typed = r"<script>alert(1)</script> $x$ $\nonsense$ {{ 7 * 7 }}"
    with styled_axes() as axes:
        axes.barh([typed], [1])
        drawing = ElementTree.fromstring(svg(image_uri(axes)))
    assert typed in drawing.itertext()


def test_a_figure_is_repeatable_and_apart_from_the_callers_settings():
    expected = history_image(HISTORY, "loss", 1)
    with matplotlib.rc_context({"lines.linewidth": 9, "text.parse_math": True}):
        assert history_image(HISTORY, "loss", 1) == expected
        assert matplotlib.rcParams["lines.linewidth"] == 9
        assert matplotlib.rcParams["text.parse_math"]


@pytest.mark.parametrize("kind", ["svg", "pdf", "png"])
def test_many_threads_draw_the_bytes_that_one_does(kind):
    def draw(number):
        return figure_bytes(row_figure("Cost", "$", [Row([r"$\frac$"], 0, number % 2, "1")]), kind)

    alone = [draw(0), draw(1)]
    with matplotlib.rc_context({"font.size": 14}), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(12))) == alone * 6
        assert matplotlib.rcParams["font.size"] == 14


def test_in_the_middle_of_a_figure_another_thread_has_its_own_settings_and_keeps_new_ones():
    def meanwhile():
        size = Figure().text(0, 0, "mine").get_size()
        matplotlib.rcParams["font.size"] = 20
        return size

    with matplotlib.rc_context({"font.size": 14}), ThreadPoolExecutor(1) as pool:
        with styled_axes() as axes:
            assert pool.submit(meanwhile).result(timeout=60) == 14
            assert axes.text(0, 0, "ours").get_size() == 9
        assert matplotlib.rcParams["font.size"] == 20
    assert type(matplotlib.rcParams) is matplotlib.RcParams


def test_the_selected_epoch_is_ringed_if_it_has_a_value():
    assert HIGHLIGHT in svg(history_image(HISTORY, "loss", 3))
    assert HIGHLIGHT not in svg(history_image(HISTORY, "loss", 2))
