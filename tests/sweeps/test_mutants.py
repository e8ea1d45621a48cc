"""`make mutants` is too long for CI, so this checks that its edits still apply to the passes' source."""

from tests.sweeps.mutants import MUTANTS, mutated


def test_each_mutation_changes_a_function():
    for module, right, wrong, *_ in MUTANTS:
        with mutated(module, right, wrong) as originals:
            assert any(function.__code__ != code for function, code in originals.items()), (module, right)
