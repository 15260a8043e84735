"""What the table of `compare_agents` says of given scores."""

import csv
import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats

from tools import interval_coverage as simulation

ENV = "<i>$\\x$"


def table_of(**scores):
    return simulation.table_of({ENV: scores})


@pytest.fixture(scope="module")
def table():
    return table_of(low=[1, 2, 3, 4, 5], mixed=[0, 2, 4, 9, 15], **{"=top": [11, 12, 13, 14, 15]})


def test_rows_are_means_with_t_intervals(table):
    assert [(row["encoder"], row["score"]) for row in table] == [
        ("=top", 13),
        ("mixed", 6),
        ("low", 3),
    ]
    reach = 2.776 * math.sqrt(2.5 / 5)  # from a table of t
    ends = [table["low"]["score_low"], table["low"]["score_high"]]
    assert ends == pytest.approx([3 - reach, 3 + reach], abs=1e-3)
    assert "3.00 [1.04, 4.96]" in str(table)


def test_it_says_which_rows_cannot_be_told_apart(table):
    assert table.told_apart("low", "=top") and table.told_apart("=top", "low", "score_dropped")
    assert not table.told_apart("mixed", "=top") and not table.told_apart("low", "=top", "energy")
    assert "By final score, =top beats low. The other pairs cannot be told apart." in str(table)


@pytest.mark.parametrize(("seeds", "is_enough"), [(1, False), (3, False), (4, True)])
def test_two_rows_need_four_seeds(seeds, is_enough):
    # Of the 20 orders of 3 + 3 runs, 2 fall apart so cleanly; of the 70 of 4 + 4, also 2.
    table = table_of(a=[500.0] * seeds, b=[9.4] * seeds)
    assert table.told_apart("a", "b") == ("a beats b" in str(table)) == is_enough


def test_runs_that_all_score_the_same_have_no_winner_and_no_interval():
    text = str(table_of(a=[0.1] * 7, b=[0.1] * 6, c=[0.1] * 3))
    assert "these rows cannot be told apart" in text and "[" not in text


def test_a_figure_that_some_seeds_lack_is_not_given_for_all():
    (row,) = simulation.table_of({ENV: {"a": [1, 2, 3]}}, np.array([1, np.nan, np.nan]))
    assert row["score"] == 2 and math.isnan(row["area"])


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_cover_normal_scores_as_stated(seeds):
    found = simulation.coverage(np.random.default_rng(0), seeds, 0, count=1500)
    assert found == pytest.approx(0.95, abs=0.017)


def test_equal_encoders_seldom_win_even_where_runs_fail():
    assert simulation.false_wins(np.random.default_rng(0), (1, 5, 3), 1 / 3, count=100) <= 0.1


def test_a_far_leader_does_not_make_winners_of_the_others():
    a, b = [0, 1, 2, 3, 4], [2.5, 3.5, 4.5, 5.5, 6.5]
    assert 0.05 / 3 < scipy.stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05
    table = table_of(a=a, b=b, far=[100, 101, 102, 103, 104])
    assert table.told_apart("far", "b") and not table.told_apart("a", "b")
    assert table_of(a=a, b=np.add(b, 0.8)).told_apart("a", "b")


def test_a_real_gap_is_found():
    assert simulation.true_wins(np.random.default_rng(0), 5, count=100) > 0.62


def test_it_exports_and_plots_with_names_as_text(table):
    rows = list(csv.DictReader(table.to_csv().splitlines()))
    assert (rows[0]["encoder"], rows[0]["score"], rows[0]["energy"]) == ("'=top", "13.0", "")
    assert len(json.loads(table.to_json(), parse_constant=pytest.fail)["runs"]) == 15
    assert "i" not in {part.tag for part in ElementTree.fromstring(table._repr_html_()).iter()}
    ax = table.plot()
    assert ax.containers[0].lines[0].get_xydata().tolist() == [[2, 13]]
    ax.figure.canvas.draw()
    assert table.plot("curve").lines[0].get_xydata().tolist() == [[5, 0], [10, 13]]
    assert table.plot(x="input_spikes").containers[1].lines[0].get_xydata().tolist() == [[6, 6]]
    with pytest.raises(ValueError, match="No row has figures"):
        table.plot("energy")
