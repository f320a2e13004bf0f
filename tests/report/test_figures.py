import numpy as np
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from oko_jax import metrics
from oko_jax.audit import audit
from oko_jax.report.audit_page import audit_page
from oko_jax.report.figures import plot_ecdf, plot_reliability


def test_reliability_diagram_shows_each_filled_bin_with_its_count_and_band():
    curve = metrics.reliability_curve([0.65] * 4 + [0.95] * 12, [1, 0] * 2 + [1] * 12, bins=10)
    ax = Figure().subplots()
    assert plot_reliability(curve, ax=ax, title=r"$\oops$") is ax
    assert_allclose(ax.lines[-1].get_xydata(), [[0.65, 0.5], [0.95, 1]])
    assert [text.get_text() for text in ax.texts] == ["4", "12"]
    bands = np.array(ax.collections[-1].get_segments())[..., 1]
    assert_allclose(bands, np.transpose([curve.low, curve.high])[[6, 9]])
    ax.figure.draw_without_rendering()


def test_ecdf_steps_through_the_sorted_errors():
    ax = plot_ecdf({"_raw": [0.3, 0.1], "fitted": [0.05]})
    assert_allclose(ax.lines[0].get_xydata()[1:], [[0.1, 0.5], [0.3, 1]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_raw", "fitted"]


def test_audit_page_lists_every_class_and_takes_further_sections():
    rng = np.random.default_rng(0)
    names = [f"<{index}> $x^$" for index in range(25)]
    result = audit(
        logits=3 * rng.normal(size=(200, 25)),
        labels=rng.integers(24, size=200),
        class_names=names,
        groups=np.arange(200) // 4,
        sample_weight=rng.random(200),
    )
    page = audit_page(result)
    page.section("Training")
    html = page.html()
    assert html.index("Overconfident by") < html.index("<img") < html.index("<h2>Training")
    assert html.count("<img") == 4
    assert "200 weighted rows in 50 groups" in html
    assert all(f"&lt;{index}&gt; $x^$" in html for index in range(25))
