import re

import pytest

from ciguard.model.gaps import KEPT_DETAILS, Why


@pytest.mark.parametrize("why", Why)
def test_every_reason_can_be_given_with_only_what_a_receipt_keeps(why):
    reason = why.gap(**dict.fromkeys(KEPT_DETAILS, "x")).reason
    assert reason and not re.search(r"[][{}|]", reason)


def test_a_detail_is_text_and_no_part_of_the_sentence():
    gap = Why.COMPARISON_FAILED.gap("orders", error="near [{name}|x]")
    assert gap.reason == "the comparison failed: near [{name}|x]"
