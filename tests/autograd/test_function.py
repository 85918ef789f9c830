import gc
import weakref

import pytest

import fuselet as fl
from support.twins import in_both


def scaled_exp(library):
    """Saves its own output, and has arguments and results that take no gradient."""

    class ScaledExp(library.autograd.Function):
        @staticmethod
        def forward(ctx, scale, x, shift):
            result, sign = (scale * x).exp(), x.sign()
            ctx.save_for_backward(result, None)
            ctx.mark_non_differentiable(sign)
            ctx.scale = scale
            return result, sign, x.argmax(), "note"

        @staticmethod
        def backward(ctx, grad, grad_sign, grad_position, grad_note):
            assert ctx.needs_input_grad == (False, True, False)
            assert (grad_sign.tolist(), grad_note) == ([0, 0], None)
            result, _ = ctx.saved_tensors
            return None, grad * ctx.scale * result, None

    return ScaledExp


def test_first_and_second_derivatives_match_pytorchs():
    def run(library):
        x = library.tensor([0.5, -1.0], dtype=library.float64, requires_grad=True)
        y, sign, position, note = scaled_exp(library).apply(3.0, x, library.ones(1))
        (first,) = library.autograd.grad(y.sum(), x, create_graph=True)
        first.sum().backward()
        numbers = [round(value, 9) for value in (*first.tolist(), *x.grad.tolist())]
        return numbers, y.grad_fn.name(), sign.requires_grad, position.requires_grad, note

    in_both(run)


class Reverse(fl.autograd.Function):
    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = -2

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor


def test_a_function_may_return_its_input_and_set_up_separately(device):
    x = fl.ones(2, device=device, requires_grad=True)
    Reverse.apply(x).sum().backward()
    assert x.is_leaf
    assert x.grad.tolist() == [-2, -2]


def test_no_history_is_made_when_none_is_needed():
    assert Reverse.apply(fl.ones(1)).grad_fn is None
    with fl.no_grad():
        assert Reverse.apply(fl.ones(1, requires_grad=True)).grad_fn is None


def test_a_wrong_number_of_gradients_is_named():
    class Forgetful(fl.autograd.Function):
        forward = staticmethod(lambda ctx, a, b: a * b)
        backward = staticmethod(lambda ctx, grad: grad)

    with pytest.raises(RuntimeError, match=r"Forgetful.backward returned 1 gradients for 2"):
        Forgetful.apply(fl.ones(1, requires_grad=True), fl.ones(1)).backward()


def test_the_context_dies_with_the_result_even_if_it_saved_it():
    contexts = []

    class Exp(fl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            contexts.append(weakref.ref(ctx))
            ctx.save_for_backward(result := x.exp())
            return result

    Exp.apply(fl.ones(1, requires_grad=True))
    gc.collect()
    assert contexts[0]() is None


def test_grad_and_backward_take_pytorchs_options():
    def run(library):
        x, unused = (library.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
        outputs, cotangents = [x * x, (3 * x).sum()], [library.tensor([1.0, 10.0]), None]
        grad = library.autograd.grad
        skipped = grad(outputs, [x, unused], cotangents, retain_graph=True, allow_unused=True)
        filled = grad(outputs[1], (unused,), retain_graph=True, materialize_grads=True)
        untouched = x.grad is None
        library.autograd.backward(outputs, cotangents)
        return skipped[0].tolist(), skipped[1], filled[0].tolist(), untouched, x.grad.tolist()

    in_both(run)


def test_gradcheck_finds_a_wrong_gradient_and_leaves_its_inputs_alone():
    class Cube(fl.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(x)
            ctx.factor = factor
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor * ctx.saved_tensors[0] ** 2, None

    x = fl.tensor([[0.5, -2.0], [1.0, 3.0]], dtype=fl.float64, requires_grad=True)
    assert fl.autograd.gradcheck(Cube.apply, (x, 3))
    assert fl.autograd.gradcheck(
        lambda a, b: (a @ b, a.argmax(), b.sum()), (x, x.detach().t().clone().requires_grad_())
    )
    assert not fl.autograd.gradcheck(Cube.apply, (x, 2), raise_exception=False)
    with pytest.raises(RuntimeError, match="input 0"):
        fl.autograd.gradcheck(Cube.apply, (x, 2))
    assert (x.tolist(), x.grad) == ([[0.5, -2.0], [1.0, 3.0]], None)
