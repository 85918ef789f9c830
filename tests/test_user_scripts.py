"""Idioms of training loops, with the same results under both libraries."""

import copy

import numpy as np
import pytest
import torch

import fuselet as fl
from support.compare import assert_close


class Script:
    """What a script imports, and data and weights that are the same in both libraries."""

    def __init__(self, lib, device):
        self.lib, self.nn, self.F, self.device = lib, lib.nn, lib.nn.functional, device
        self.random = np.random.default_rng(0)

    def normal(self, *shape):
        return self.lib.tensor(self.random.standard_normal(shape, np.float32), device=self.device)

    def labels(self, classes, count):
        return self.lib.tensor(self.random.integers(classes, size=count), device=self.device)

    def net(self, *layers):
        net = self.nn.Sequential(*layers).to(self.device)
        for parameter in net.parameters():
            parameter.data.copy_(0.3 * self.normal(*parameter.shape))
        return net

    def critic(self):
        nn = self.nn
        first = nn.Conv2d(2, 4, 3, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.AvgPool2d(2)
        return self.net(*first, nn.Flatten(), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    def classifier(self):
        nn = self.nn
        first = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        return self.net(*first, nn.Flatten(), nn.Linear(16, 3))

    def batch_loss(self, net, size=8):
        return self.F.cross_entropy(net(self.normal(size, 2, 6, 6)), self.labels(3, size))


def gradient_penalty(s):
    critic = s.critic()
    optimizer = s.lib.optim.SGD(critic.parameters(), lr=0.05, momentum=0.9)
    for _ in range(3):
        real, fake, share = s.normal(6, 2, 4, 4), s.normal(6, 2, 4, 4), s.normal(6, 1, 1, 1).sigmoid()
        mixed = (share * real + (1 - share) * fake).requires_grad_(True)
        score = critic(mixed)
        (slope,) = s.lib.autograd.grad(score, mixed, s.lib.ones_like(score), create_graph=True)
        penalty = ((slope.view(6, -1).norm(2, dim=1) - 1) ** 2).mean()
        critic.zero_grad()
        (critic(fake).mean() - critic(real).mean() + 10 * penalty).backward()
        optimizer.step()
        for parameter in critic.parameters():
            parameter.data.clamp_(-0.4, 0.4)
    return list(critic.parameters())


def accumulation_and_a_running_average(s):
    net = s.classifier()
    average, optimizer = copy.deepcopy(net), s.lib.optim.AdamW(net.parameters(), lr=0.01)
    for step in range(6):
        (s.batch_loss(net, 8 - step % 2) / 2).backward()
        if step % 2:
            total = s.lib.stack([p.grad.norm() for p in net.parameters()]).norm()
            for parameter in net.parameters():
                parameter.grad.mul_((0.5 / total).clamp(max=1))
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            for slow, fast in zip(average.parameters(), net.parameters(), strict=True):
                slow.data.lerp_(fast.data, 0.1)
    return [*net.state_dict().values(), *average.state_dict().values()]


def fine_tuning_and_keeping_the_best(s):
    net = s.classifier()
    net[:2].requires_grad_(False).eval()
    optimizer = s.lib.optim.SGD([p for p in net.parameters() if p.requires_grad], lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        s.batch_loss(net).backward()
        optimizer.step()
        if step == 1:
            best = copy.deepcopy(net.state_dict())
            net.requires_grad_(True).train()
            optimizer.add_param_group({"params": net[:2].parameters(), "lr": 0.01})
    last = s.batch_loss(net)
    net.load_state_dict(best)
    return last, s.batch_loss(net.eval()), *net.state_dict().values()


def adversarial_examples(s):
    net, images, labels = s.classifier().eval(), s.normal(5, 2, 6, 6), s.labels(3, 5)
    change = s.lib.zeros_like(images, requires_grad=True)
    for _ in range(3):
        s.F.cross_entropy(net(images + change), labels).backward()
        change.data = (change + 0.02 * change.grad.sign()).clamp(-0.05, 0.05).detach()
        change.grad.zero_()
    return change, net[0].weight.grad


def learning_to_learn(s):
    weight, bias = s.normal(3, 4).requires_grad_(), s.normal(3).requires_grad_()
    fast = [weight, bias]
    for _ in range(3):
        loss = s.F.cross_entropy(s.F.linear(s.normal(7, 4), *fast), s.labels(3, 7))
        grads = s.lib.autograd.grad(loss, fast, create_graph=True)
        fast = [p - 0.5 * grad for p, grad in zip(fast, grads, strict=True)]
    s.F.mse_loss(s.F.linear(s.normal(7, 4), *fast), s.normal(7, 3)).backward()
    return weight.grad, bias.grad


def truncated_recurrence_with_tied_weights(s):
    (cell,), table = s.net(s.nn.Linear(8, 8)), s.nn.Parameter(s.normal(5, 4))
    optimizer = s.lib.optim.Adam([table, *cell.parameters()], lr=0.01)
    hidden, text = s.normal(2, 4), s.labels(5, (10, 2))
    for start in range(0, 9, 3):
        hidden, outputs = hidden.detach(), hidden.new_zeros(3, 2, 4)
        for t in range(3):
            gate, candidate = cell(s.lib.cat([table[text[start + t]], hidden], 1)).chunk(2, 1)
            outputs[t] = hidden = gate.sigmoid() * candidate.tanh()
        optimizer.zero_grad()
        s.F.cross_entropy((outputs @ table.T).flatten(0, 1), text[start + 1 : start + 4].view(-1)).backward()
        optimizer.step()
    return table, cell.weight, hidden


def a_replay_buffer_and_a_confusion_matrix(s):
    net, memory, answers = s.classifier(), s.normal(12, 2, 6, 6), s.labels(3, 12)
    optimizer = s.lib.optim.SGD(net.parameters(), lr=0.1)
    confusion = s.lib.zeros(3, 3, dtype=s.lib.long, device=s.device)
    for step in range(4):
        memory[3 * step : 3 * step + 3] = s.normal(3, 2, 6, 6)
        picks = s.labels(12, 6)
        logits = net(memory[picks])
        for truth, guess in zip(answers[picks], logits.argmax(1), strict=True):
            confusion[truth, guess] += 1
        optimizer.zero_grad()
        s.F.cross_entropy(logits, answers[picks]).backward()
        optimizer.step()
    return memory, confusion, *net.parameters()


SCRIPTS = [
    gradient_penalty,
    accumulation_and_a_running_average,
    fine_tuning_and_keeping_the_best,
    adversarial_examples,
    learning_to_learn,
    truncated_recurrence_with_tied_weights,
    a_replay_buffer_and_a_confusion_matrix,
]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_as_in_pytorch(script, device):
    ours, theirs = script(Script(fl, device)), script(Script(torch, "cpu"))
    for number, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(actual, expected, 1e-4, f"result {number}")
