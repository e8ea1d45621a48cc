"""Each reproducer shows its fault with stock ExecuTorch. Once one does not, its workaround can go."""

import pytest

from patches.vela.faults import FAULTS, Program, main, of


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_still_there(quick_observers, capsys, name):
    assert main([name]) == 1
    assert f"{name}: right" not in capsys.readouterr().out


def test_a_right_program_passes(quick_observers):
    Program(of(lambda x: x + x.relu()), (2, 4)).reproduce()
