import pytest

from support.twins import in_both


def doubler(library):
    class Doubler(library.nn.Module):
        def forward(self, x, offset=0.0):
            return 2 * x + offset

    return Doubler()


def test_forward_hooks_see_and_replace_values_in_order():
    def run(library):
        module, x = doubler(library), library.tensor(1.0)
        first = module.register_forward_hook(lambda m, args, output: output + args[0])
        module.register_forward_hook(lambda m, args, output: output * 10, prepend=True)
        module.register_forward_hook(
            lambda m, args, kwargs, output: output - kwargs["offset"], with_kwargs=True
        )
        module.register_forward_pre_hook(lambda m, args: args[0] + 1)
        module.register_forward_pre_hook(lambda m, args, kwargs: (args, {"offset": 0.5}), with_kwargs=True)
        results = [module(x).item()]
        first.remove()
        first.remove()
        with module.register_forward_hook(lambda m, args, output: results.append(m is module)):
            module(x)
        return [*results, module(x).item(), module.forward(x).item()]

    in_both(run)


def test_overriding_the_call_or_patching_forward_takes_effect_inside_a_container():
    def run(library):
        class Shifted(library.nn.Identity):
            def __call__(self, x):
                return super().__call__(x) + 1

        net = library.nn.Sequential(Shifted(), doubler(library), library.nn.Identity())
        net[1].register_forward_hook(lambda m, args, output: output * 10)
        net[2].forward = lambda x: -x
        return net(library.ones(1)).item()

    in_both(run)


def test_a_hook_may_remove_itself():
    def run(library):
        module, calls = doubler(library), []
        handle = module.register_forward_hook(lambda *_: handle.remove())
        module.register_forward_hook(lambda *_: calls.append("next"))
        module(library.ones(1))
        return calls

    in_both(run)


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_backward_hooks_see_and_replace_gradients(input_needs_grad):
    def run(library):
        layer, seen = library.nn.Linear(2, 1), []
        library.nn.init.constant_(layer.weight, 3)

        def hook(module, grad_input, grad_output):
            seen.append([None if grad is None else grad.tolist() for grad in (*grad_input, *grad_output)])
            return (grad_input[0] + 1,) if input_needs_grad else None

        layer.register_full_backward_hook(hook)
        layer.register_full_backward_pre_hook(lambda module, grad_output: (grad_output[0] * 2,))
        x = library.ones(1, 2, requires_grad=input_needs_grad)
        (5 * layer(x)).sum().backward()
        return seen, layer.weight.grad.tolist(), input_needs_grad and x.grad.tolist()

    in_both(run)
