import pytest

import fuselet as fl

OFF = [fl.no_grad, fl.inference_mode, lambda: fl.set_grad_enabled(False)]


@pytest.mark.parametrize("off", OFF)
def test_blocks_nest_and_restore_after_an_exception(off):
    x = fl.ones(1, requires_grad=True)
    with pytest.raises(KeyError), off():
        with fl.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    assert (x * 2).requires_grad


@pytest.mark.parametrize("off", [*OFF, lambda: fl.no_grad, lambda: fl.inference_mode])
def test_decorators_act_only_during_the_call(off):
    @off()
    def modes(depth):
        return [*(modes(depth - 1) if depth else []), fl.is_grad_enabled()]

    assert fl.is_grad_enabled()
    assert modes(depth=1) == [False, False]
    assert fl.is_grad_enabled()
    assert modes.__name__ == "modes"


def test_a_generator_has_its_mode_and_its_consumer_another():
    closed_in = []

    @fl.no_grad()
    def echo():
        try:
            received = yield fl.is_grad_enabled()
            yield received, fl.is_grad_enabled()
        finally:
            closed_in.append(fl.is_grad_enabled())

    generator = echo()
    assert (next(generator), fl.is_grad_enabled(), generator.send("hello")) == (False, True, ("hello", False))
    generator.close()
    assert closed_in == [False]
    assert len(list(echo())) == 2


def test_set_grad_enabled_is_also_a_plain_call():
    fl.set_grad_enabled(False)
    assert not fl.is_grad_enabled()


def test_one_object_can_be_entered_twice():
    off = fl.no_grad()
    with off, off:
        assert not fl.is_grad_enabled()
    assert fl.is_grad_enabled()
