"""Which values of a failure's message are searched for."""

from recovery.attribution.evidence.mentions import terms_in


def test_a_limit_on_length_is_no_value_to_look_for():
    terms = terms_in("The text must have at most 70 characters, and must mention 129.50.")
    assert [term.text for term in terms if term.is_number] == ["129.50"]
