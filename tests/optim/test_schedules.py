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
    "[StepLR(optimizer, 2, 0.5), ExponentialLR(optimizer, 0.9)]",
    "[MultiStepLR(optimizer, [5, 2, 5]), ConstantLR(optimizer, 0.25, 4)]",
    "[CosineAnnealingLR(optimizer, 3, 0.01)]",
    "[ExponentialLR(optimizer, 0.8), CosineAnnealingLR(optimizer, 20)]",
    "[CosineAnnealingWarmRestarts(optimizer, 3)]",
    "[CosineAnnealingWarmRestarts(optimizer, 2, 2, 0.01)]",
    "[OneCycleLR(optimizer, [0.5, 3.0], 12)]",
    "[OneCycleLR(optimizer, 1.0, None, 3, 3, 0.25, 'linear', three_phase=True)]",
    "[OneCycleLR(optimizer, 1.0, 9, cycle_momentum=False)]",
    "[SequentialLR(optimizer, [LinearLR(optimizer, 0.1), CosineAnnealingLR(optimizer, 9)], [4])]",
    "[SequentialLR(optimizer, [ConstantLR(optimizer), ExponentialLR(optimizer, 0.5)], [2])]",
    "[PolynomialLR(optimizer, 6, 2.0)]",
    "[MultiplicativeLR(optimizer, lambda epoch: 1 / (1 + epoch))]",
    "[ChainedScheduler([ConstantLR(optimizer), ExponentialLR(optimizer, 0.5)])]",
    "[CyclicLR(optimizer, [0.1, 0.2], 1.0, 2, 3)]",
    "[CyclicLR(optimizer, 0.1, 1.0, 2, mode='triangular2', cycle_momentum=False)]",
    "[CyclicLR(optimizer, 0.1, 1.0, 3, 1, 'exp_range', 0.9)]",
    "[SWALR(optimizer, 0.05, 4)]",
    "[SWALR(optimizer, [0.5, 1.0], 20, 'linear'), ExponentialLR(optimizer, 0.9)]",
    "[SWALR(optimizer, 0.05, 0)]",
]


def build(source, library):
    groups = [{"params": library.ones(1, requires_grad=True), "lr": lr} for lr in (0.1, 2.0)]
    optimizer = library.optim.SGD(groups)
    return optimizer, eval(
        source,
        vars(library.optim.lr_scheduler),
        {"optimizer": optimizer, "SWALR": library.optim.swa_utils.SWALR},
    )


def rates(optimizer, schedules, steps):
    seen = []
    for _ in range(steps):
        seen += [group["lr"] for group in optimizer.param_groups] + schedules[-1].get_last_lr()
        seen.append(optimizer.param_groups[0]["momentum"])
        for each in (optimizer, *schedules):
            each.step()
    return seen


@pytest.mark.parametrize("source", SCHEDULES)
def test_rates_match_pytorchs(source):
    assert rates(*build(source, fl), 9) == pytest.approx(rates(*build(source, torch), 9))


def test_the_inverse_time_schedule_follows_its_formula():
    seen = rates(*build("[InverseTimeLR(optimizer, 0.5, 2.0)]", fl), 6)[1::5]
    assert seen == pytest.approx([2 / (1 + epoch / 2) ** 2 for epoch in range(6)])


def test_one_cycle_moves_adams_first_beta_and_ends():
    def betas(library):
        optimizer = library.optim.Adam([library.ones(1, requires_grad=True)])
        schedule, seen = library.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10), []
        for _ in range(10):
            optimizer.step(), schedule.step()
            seen += optimizer.param_groups[0]["betas"]
        with pytest.raises(ValueError, match="11 times"):
            schedule.step()
        return seen

    assert betas(fl) == pytest.approx(betas(torch))


@pytest.mark.parametrize(
    "options",
    ["patience=1, cooldown=1", "'max', 0.5, 0, 0.5, 'abs', min_lr=[0.03, 0]", "patience=0, eps=0.1"],
)
def test_plateaus_match_pytorchs_across_a_resume(options):
    source = f"ReduceLROnPlateau(optimizer, {options})"
    (_, ours), (_, theirs) = build(source, fl), build(source, torch)
    for score in (3.0, 2.0, 2.0, 2.5, 3.6, float("nan"), 2.0, 1.9999, 1.0, 4.0, 4.0):
        fl.save(ours.state_dict(), file := io.BytesIO())
        (_, ours) = build(source, fl)
        ours.load_state_dict(fl.load(io.BytesIO(file.getvalue())))
        ours.step(fl.tensor(score)), theirs.step(score)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())


@pytest.mark.parametrize("source", [*SCHEDULES, "[InverseTimeLR(optimizer, 0.3)]"])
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
        ("StepLR(optimizer, 0)", ValueError),
        ("OneCycleLR(optimizer, 0.1, epochs=3)", ValueError),
        ("OneCycleLR(optimizer, [0.1], 9)", ValueError),
        ("ReduceLROnPlateau(optimizer, factor=1.0)", ValueError),
        ("SequentialLR(optimizer, [LinearLR(optimizer)], [1])", ValueError),
        ("LinearLR([])", TypeError),
    ],
)
def test_bad_arguments_raise(source, error):
    with pytest.raises(error):
        build(source, fl)


def test_a_plateau_also_cuts_a_group_that_was_added_later():
    optimizer, schedule = build("ReduceLROnPlateau(optimizer, patience=0, factor=0.5, min_lr=0.4)", fl)
    optimizer.add_param_group({"params": fl.ones(1, requires_grad=True), "lr": 0.5})
    schedule.step(1.0), schedule.step(1.0)
    assert schedule.get_last_lr() == [0.1, 1.0, 0.4]
