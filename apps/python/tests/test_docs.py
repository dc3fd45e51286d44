"""The examples in the docs run, and print what the docs say."""

import contextlib
import doctest
import io
import re

import pytest
import wakeline
from support import ROOT

MANUAL = (ROOT / "docs/python.md").read_text()
PROGRAMS = re.findall(
    r"```python\n((?:(?!```).)*)```\n\n```text\n(.*?)```", MANUAL, re.DOTALL
)


def test_the_manual_has_a_program_for_each_job():
    assert len(PROGRAMS) == 3


@pytest.mark.parametrize(("program", "printed"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_of_the_manual_prints_what_it_says(program, printed):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(program, {})  # noqa: S102
    assert output.getvalue() == printed


@pytest.mark.parametrize("name", wakeline.__all__)
def test_a_public_name_has_a_docstring_whose_example_runs(name):
    item = getattr(wakeline, name)
    assert item.__doc__
    example = doctest.DocTestParser().get_doctest(item.__doc__, {}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0
