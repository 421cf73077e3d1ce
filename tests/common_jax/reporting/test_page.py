import pytest

from common_jax.reporting.page import number, percent, signed, write_page
from tests.browser import open_report


def test_the_shell_stands_alone_and_escapes_its_values(tmp_path):
    path = tmp_path / "page.html"
    write_page(path, "common_jax.reporting", "page.html", title="<b>", description="", synthetic=0)
    page = path.read_text(encoding="utf-8")
    assert "<h1>&lt;b&gt;</h1>" in page
    assert "not a medical device" in page
    assert "default-src 'none'" in page


def test_numbers_have_separators_and_a_missing_one_is_a_dash():
    assert [number(12345), number(0.12345, 3), number(None)] == ["12,345", "0.123", "\N{EN DASH}"]


def test_a_value_that_rounds_to_zero_has_no_sign():
    shown = [signed(value) for value in (1.5, 0.004, -0.004, -1.5)]
    assert shown == ["+1.50", "0.00", "0.00", "\N{MINUS SIGN}1.50"]


def test_a_probability_never_reads_as_certain():
    assert [percent(p) for p in (1e-5, 0.1234, 1 - 1e-5)] == ["<0.1%", "12.3%", ">99.9%"]
    assert percent(float("nan")) == "\N{EN DASH}"


def test_the_browser_runs_no_other_script_and_the_check_notices_one(tmp_path):
    path = tmp_path / "page.html"
    write_page(path, "common_jax.reporting", "page.html", title="Kept", description="", synthetic=0)
    page = path.read_text(encoding="utf-8")
    path.write_text(
        page.replace("<main>", "<main><script>document.title = 'Ran'</script>"), "utf-8"
    )
    titles = []
    with (
        pytest.raises(AssertionError, match="Content Security Policy"),
        open_report(path) as report,
    ):
        titles.append(report.page.title())
    assert titles == ["Kept"]
