from dataclasses import replace

import numpy as np
import pytest

from exploregym.preferences.study.status import Status, check_stopping_rule

STATUS = Status("Fudge", answers=12, probability=0.899, tolerance=0.5, confidence=0.9, unseen_count=0)


def test_displayed_probability_stays_below_confidence_until_stop():
    assert not STATUS.can_stop
    assert str(STATUS) == "Fudge leads, with an 89% chance of being within 0.5 of the best utility. The goal is 90%."
    assert replace(STATUS, probability=0.9).can_stop
    assert not replace(STATUS, probability=1.0, answers=0).can_stop


@pytest.mark.parametrize(("count", "expected"), [(1, "1 item was"), (1200, "1,200 items were")])
def test_text_reports_unseen_items(count, expected):
    assert str(replace(STATUS, unseen_count=count)).endswith(f" {expected} never shown.")


@pytest.mark.parametrize(("tolerance", "confidence"), [(-1, 0.9), (np.inf, 0.9), (0.5, 90), (0.5, 0), (0.5, np.nan)])
def test_invalid_stopping_rule_raises(tolerance, confidence):
    with pytest.raises(ValueError, match="confidence" if tolerance == 0.5 else "tolerance"):
        check_stopping_rule(tolerance, confidence)
