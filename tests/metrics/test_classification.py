import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as oracle

from mmx.metrics.classification import most_confused, score_classification, wilson_interval


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_agrees_with_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    scores = score_classification(truth, predicted, "abcde")
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(
        truth, predicted, labels=np.unique(truth), average="macro", zero_division=0
    )
    accuracy = oracle.accuracy_score(truth, predicted)
    expected = {"accuracy": accuracy, "macro_f1": f1, "precision": precision, "recall": recall}
    assert scores.metrics == pytest.approx(expected)
    assert np.array_equal(scores.confusion, oracle.confusion_matrix(truth, predicted, labels=range(5)))
    assert [row.f1 is None for row in scores.per_class] == [label not in truth for label in range(5)]


@pytest.mark.parametrize(("right", "trials"), [(0, 3), (2, 4), (99, 100)])
def test_the_interval_agrees_with_scipy(right, trials):
    expected = binomtest(right, trials).proportion_ci(method="wilson")
    assert wilson_interval(right / trials, trials) == pytest.approx(tuple(expected), abs=1e-6)


def test_most_confused_pairs():
    confusion = np.array([[5, 1, 0], [3, 11, 0], [2, 0, 8]])
    pairs = [tuple(vars(pair).values()) for pair in most_confused(confusion, "abc")]
    assert pairs == [("b", "a", 3, 1, 0.2), ("c", "a", 2, 0, 0.125)]
