import io

import pytest
import torch

import fuselet as fl

SCHEDULES = [
    "[LinearLR(optimizer)]",
    "[LinearLR(optimizer, 1.0, 0.0, 6)]",
    "[LinearLR(optimizer, 0.5, total_iters=2), LinearLR(optimizer, 1.0, 0.1, 7)]",
    "[LambdaLR(optimizer, lambda epoch: 0.5**epoch)]",
    "[LambdaLR(optimizer, [lambda epoch: 1 / (1 + epoch), lambda epoch: epoch])]",
]


def build(source, library):
    groups = [{"params": library.ones(1, requires_grad=True), "lr": lr} for lr in (0.1, 2.0)]
    optimizer = library.optim.SGD(groups)
    return optimizer, eval(source, vars(library.optim.lr_scheduler), {"optimizer": optimizer})


def rates(optimizer, schedules, steps):
    seen = []
    for _ in range(steps):
        seen += [group["lr"] for group in optimizer.param_groups] + schedules[-1].get_last_lr()
        for each in (optimizer, *schedules):
            each.step()
    return seen


@pytest.mark.parametrize("source", SCHEDULES)
def test_rates_match_pytorchs(source):
    assert rates(*build(source, fl), 9) == pytest.approx(rates(*build(source, torch), 9))


@pytest.mark.parametrize("source", SCHEDULES)
def test_a_resumed_schedule_equals_an_unbroken_one(source):
    (optimizer, schedules), (fresh_optimizer, fresh), file = (
        build(source, fl),
        build(source, fl),
        io.BytesIO(),
    )
    rates(optimizer, schedules, 3)
    fl.save([schedule.state_dict() for schedule in schedules], file)
    for schedule, state in reversed([*zip(fresh, fl.load(io.BytesIO(file.getvalue())), strict=True)]):
        schedule.load_state_dict(state)
    assert rates(fresh_optimizer, fresh, 5) == rates(optimizer, schedules, 5)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("LinearLR(optimizer, 0.0)", ValueError),
        ("LinearLR(optimizer, last_epoch=3)", KeyError),
        ("LambdaLR(optimizer, [abs])", ValueError),
        ("LinearLR([])", TypeError),
    ],
)
def test_bad_arguments_raise(source, error):
    with pytest.raises(error):
        build(source, fl)
