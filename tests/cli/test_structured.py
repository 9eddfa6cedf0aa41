import pytest

from limbo.cli.printers.structured import print_document

ITEMS = [{"a": [], "text": "two\nlines [] é", "b": {"c": [1, 2]}}, {"a": None}]


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_items_that_are_printed_one_at_a_time_give_the_same_text(capsys, form, count):
    rest = {"blind_spots": [], "next": None}
    print_document({"items": ITEMS[:count], **rest}, form)
    whole = capsys.readouterr().out

    print_document({"items": iter(ITEMS[:count]), **rest}, form)

    assert capsys.readouterr().out == whole
