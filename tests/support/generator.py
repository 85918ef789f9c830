"""Writes random programs. PyTorch runs each line as it is written, and vetoes the invalid ones."""

import math
import random
from typing import ClassVar

import torch

from support.programs import environment

UNARY = [
    *("{}.tanh()", "{}.sigmoid()", "{}.sin()", "({} + 0.3).relu()", "-{}", "{}.clone()"),
    *("({}.square() + 1).rsqrt()", "({} ** 2 + 2).log()", "({} / 8).exp()", "{}.clamp(-0.7, 0.9)"),
    *("({} - 0.2).abs()", "{} * S", "{} + S", "S - {}", "({} * S + S) * S", "{} / 3"),
    *("({} > 0.3) * lib.ones_like({})", "{}.masked_fill({} < -0.4, S)", "{} + ({} > 0.3).sum()"),
]
BINARY = [
    *("{} + {}", "{} - {}", "{} * {}", "{} / ({} ** 2 + 1)", "lib.add({}, {}, alpha=S)"),
    *("lib.maximum({}, {} + 0.37)", "lib.where({0} > 0.3, {0}, {1})", "{}.lerp({}, 0.3)"),
]
WRITES = ["{}.mul_(S)", "{}.add_(S)", "{}.fill_(S)", "{}.zero_()", "{}.tanh_()", "{}.clamp_(min=-0.3)"]
BINARY_WRITES = ["{} += {}", "{} *= {}", "{}.copy_({})", "{}[...] = {}", "{}.sub_({}, alpha=S)"]


class Generator:
    """Each method in `moves` proposes one line."""

    moves: ClassVar = {
        "create": 2, "unary": 6, "binary": 8, "reduce": 4, "view": 8, "rearrange": 4, "pick": 2,
        "product": 2, "layer": 2, "write": 6, "forget": 10, "read": 1, "differentiate": 3,
    }  # fmt: skip
    sizes = (1, 2, 2, 3, 3, 4, 5, 8, 17)
    largest = 3000

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice = self.random.choice
        self.lines, self.count = [], 0
        self.read_only = set()  # Views that pass through a broadcast.
        self.replay()

    def replay(self):
        self.names = environment(torch, "cpu", "float64", 1, lambda tensor: None)
        exec("\n".join(self.lines), self.names)

    @property
    def tensors(self):
        return {name: x for name, x in self.names.items() if isinstance(x, torch.Tensor)}

    def program(self, length):
        while not self.lines:
            self.attempt(self.create)
        while len(self.lines) < length:
            (move,) = self.random.choices(list(self.moves), list(self.moves.values()))
            self.attempt(getattr(self, move))
        self.finish()
        grads = [f"{name}.grad" for name, x in self.tensors.items() if x.is_leaf]
        return self.lines + [f"read({name})" for name in [*self.tensors, *grads]]

    def attempt(self, move):
        try:
            line = move()
        except IndexError:  # There was nothing to choose from.
            return
        while "S" in line:
            line = line.replace("S", f"s[{self.random.randrange(4)}]", 1)
        if move == self.write:
            self.replay()  # Merely looking at a view's history can change which writes PyTorch allows.
        try:
            exec(line, self.names)
            tame = all(
                x.numel() <= self.largest and (x.double().abs() < 100).all() for x in self.tensors.values()
            )
        except (IndexError, RuntimeError, TypeError):
            tame = False
        if tame:
            self.lines.append(line)
        else:
            self.replay()

    def define(self, expression):
        self.count += 1
        return f"t{self.count} = {expression}"

    def some(self, condition=lambda x: True):
        """Recent tensors are likelier, which makes chains."""
        fitting = [pair for pair in self.tensors.items() if condition(pair[1])]
        return self.choice(fitting + fitting[-1:] * len(fitting))

    def some_axis(self):
        name, x = self.some(lambda x: x.ndim)
        axis = self.random.randrange(x.ndim)
        return name, x, axis, x.shape[axis]

    def fresh(self, *shape, scale=1):
        arguments = [*map(str, shape), *[f"scale={scale:.2f}"] * (scale != 1)]
        return f"new({', '.join(arguments)})"

    def parameter(self, *shape, scale=1):
        """Returns a line's prefix that defines it, and its name."""
        return self.define(self.fresh(*shape, scale=scale) + ".requires_grad_(); "), f"t{self.count}"

    def partner(self, x, may_grow):
        def fits(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            sizes_fit = all(b in (1, a) or (may_grow and a == 1) for a, b in pairs)
            return sizes_fit and (may_grow or y.ndim <= x.ndim)

        if self.random.random() < 0.7:
            return self.choice([name for name, y in self.tensors.items() if fits(y)])
        return self.fresh(*(self.choice([n, n, 1]) for n in x.shape[self.random.randint(0, 1) :]))

    def random_shape(self):
        return [self.choice(self.sizes) for _ in range(self.choice([0, 1, 2, 2, 3, 3, 4, 4]))]

    def create(self):
        shape = self.random_shape()
        data = self.fresh(*shape)
        counting = f"lib.arange({math.prod(shape)}).to({data}).reshape({shape}).sin()"
        made = self.choice([data] * 4 + [f"lib.full_like({data}, S)", counting])
        return self.define(made + self.choice(["", *[".requires_grad_()"] * 2]))

    def unary(self):
        return self.define(self.choice(UNARY).replace("{}", self.some()[0]))

    def binary(self):
        name, x = self.some()
        return self.define(self.choice(BINARY).format(name, self.partner(x, may_grow=True)))

    def reduce(self):
        name, x, axis, _ = self.some_axis()
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(1, x.ndim)))
        keep = f"keepdim={self.choice([True, False])}"
        forms = [f"{kind}({axes}, {keep})" for kind in ("sum", "mean", "amax", "logsumexp")]
        forms += ["sum()", "mean()", f"var({axes}, correction=0, {keep})", f"softmax({axis})"]
        return self.define(f"{name}.{self.choice(forms)}")

    def new_shape(self, x):
        shape, rest = [], x.numel()
        while len(shape) < 3 and self.random.random() < 0.7:
            shape.append(self.choice([n for n in range(1, 40) if rest % n == 0]))
            rest //= shape[-1]
        return (*shape, rest)

    def view(self):
        name, x, axis, size = self.some_axis()
        before, start = ":, " * axis, self.choice(range(size))
        forms = [f"[{before}{start}]", f"[{before}{start}::{self.choice([1, 2])}]", f"[{before}None]"]
        forms += [f".permute({self.random.sample(range(x.ndim), x.ndim)})", f".transpose({axis}, -1)"]
        forms += [".detach()", ".squeeze()", f".expand(2, *{tuple(x.shape)})"]
        if size > 1:
            forms += [f"[{before}k : k + {self.random.randrange(1, size)}]", f"[{before}k]"]
        if x.is_contiguous():
            forms += [f".view({self.new_shape(x)})"] * 2
        form = self.choice(forms)
        line = self.define(name + form)
        if name in self.read_only or "expand" in form:
            self.read_only.add(f"t{self.count}")
        return line

    def rearrange(self):
        name, x, axis, _ = self.some_axis()
        twin = self.some(lambda y: y.shape == x.shape)[0]
        forms = [f"{name}.reshape({self.new_shape(x)}) * 2", f"{name}.flip({axis})"]
        forms += [f"lib.cat([{name}, {twin}], {axis})", f"lib.stack([{twin}, {name}], {axis})"]
        forms += [f"F.pad({name}, (1, 2), value=S)", f"{name}.repeat({[2] + [1] * (x.ndim - 1)})"]
        return self.define(self.choice(forms))

    def pick(self):
        name, x, axis, size = self.some_axis()
        indices = f"index({size}, *{tuple(x.shape)})"
        forms = [f"{name}[{':, ' * axis}index({size}, 3)]", f"{name}.gather({axis}, {indices})"]
        forms += [f"{name}.scatter_add({axis}, {indices}, {name})"]
        if x.ndim > 1:
            labels = f"index({x.shape[1]}, *{(x.shape[0], *x.shape[2:])})"
            forms += [f"F.cross_entropy({name}, {labels}, reduction={self.choice(['mean', 'none'])!r})"]
        return self.define(self.choice(forms))

    def product(self):
        name, x = self.some(lambda x: x.ndim)
        inputs, outputs = x.shape[-1], self.choice(self.sizes)
        if x.ndim > 1 and self.random.random() < 0.4:
            other = self.some(lambda y: y.ndim > 1 and y.shape[-1] == inputs)[0]
            return self.define(f"{name} @ {other}.mT / {inputs}")
        first, weight = self.parameter(outputs, inputs, scale=inputs**-0.5)
        second, bias = self.parameter(outputs)
        return first + second + self.define(f"F.linear({name}, {weight}, {bias})")

    def layer(self):
        name, x = self.some(lambda x: x.ndim in (3, 4))
        return self.choice([self.convolve, self.convolve, self.pool, self.normalise])(name, x)

    def convolve(self, name, x):
        inputs, rank = x.shape[1], x.ndim - 2
        outputs, size = (self.choice([inputs, self.choice(self.sizes)]), self.choice([1, 3, 3, 3, 4, 5]))
        kind = self.choice(["conv"] * 4 + ["conv_transpose"])
        channels = (outputs, inputs) if kind == "conv" else (inputs, outputs)
        prefix, weight = self.parameter(*channels, *[size] * rank, scale=(inputs * size**rank) ** -0.5)
        bias = "None"
        if self.random.random() < 0.5:
            more, bias = self.parameter(outputs)
            prefix += more
        options = f"stride={self.choice([1, 1, 1, 2])}, padding={self.choice([0, *[size // 2] * 3])}"
        return prefix + self.define(f"F.{kind}{rank}d({name}, {weight}, {bias}, {options})")

    def pool(self, name, x):
        window = self.choice(["2", "2", "3, 2, 1", "2, ceil_mode=True"])
        # The noise parts ties, which rounding would break either way.
        noise = self.fresh(*x.shape, scale=0.1)
        forms = [f"F.max_pool{x.ndim - 2}d({name} + {noise}, {window})"]
        return self.define(self.choice([*forms, f"F.avg_pool{x.ndim - 2}d({name}, {window})"]))

    def normalise(self, name, x):
        channels = x.shape[1]
        training = math.prod(x.shape) // channels > 3 and self.random.random() < 0.8
        (first, gain), (second, bias) = self.parameter(channels), self.parameter(channels)
        statistics = f"{self.fresh(channels)}, {self.fresh(channels)}.exp()"
        call = f"F.batch_norm({name}, {statistics}, {gain}, {bias}, {training}, eps=0.01)"
        return first + second + self.define(call)

    def writable(self):
        return self.choice([item for item in self.tensors.items() if item[0] not in self.read_only])

    def write(self):
        name, x = self.writable()
        guard = "with lib.no_grad(): " * (x.requires_grad and (x.is_leaf or self.random.random() < 0.2))
        if self.random.random() < 0.4:
            picked = [f"{name}[..., index({x.shape[-1]}, 2)] = S"] if x.ndim else []
            return guard + self.choice([*WRITES, "{0}[{0} > 0.3] = S", *picked]).format(name)
        source = self.partner(x, may_grow=False)
        y = self.tensors.get(source)
        # PyTorch's result is undefined where the two overlap.
        if y is not None and y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
            source += ".clone()"
        return guard + self.choice(BINARY_WRITES).format(name, source)

    def forget(self):
        """A value that no name holds can be fused away."""
        older = list(self.tensors.items())[:-1]
        return "del " + self.choice([n for n, x in older if not (x.is_leaf and x.requires_grad)])

    def read(self):
        """Some reads happen in only one repeat, which then needs other plans."""
        return self.choice(["", "if k: "]) + f"read({self.some()[0]})"

    def loss(self):
        name, x = self.some(lambda x: x.grad_fn)
        return f"({name} * {self.fresh(*x.shape, scale=max(0.01, x.numel() ** -0.5))}).sum()"

    def differentiate(self):
        loss = self.loss()
        form = self.random.random()
        if form < 0.4:
            return f"{loss}.backward(retain_graph=True)"
        if form < 0.7:
            wrt = self.choice([n for n, y in self.tensors.items() if y.requires_grad and y.is_leaf])
            return self.define(f"lib.autograd.grad({loss}, {wrt}, create_graph=True)[0] * {wrt}")
        return self.spend_graph()

    def spend_graph(self):
        spent = [name for name, x in self.tensors.items() if x.grad_fn]
        return f"{self.loss()}.backward(); del {', '.join(spent)}"

    def finish(self):
        for _ in range(4):
            self.attempt(lambda: f"{self.loss()}.backward(retain_graph=True)")
