"""Generators of random programs that each lean on one part of the planner."""

from typing import ClassVar

from support.generator import Generator
from support.inputs import DTYPES


class TypesGenerator(Generator):
    """Small whole numbers in every type, where all arithmetic is exact. Some tensors are empty."""

    moves: ClassVar = {"create": 4, "unary": 5, "binary": 10, "reduce": 5, "view": 6, "rearrange": 4}
    moves.update(write=5, forget=12, read=1)
    sizes = (0, 1, 1, 2, 2, 3, 3, 5, 9, 17, 35)

    def fresh(self, *shape):
        return f"(index(7, *{shape}) - 2).to(lib.{self.choice(DTYPES)})"

    def create(self):
        return self.define(self.fresh(*self.random_shape()))

    def unary(self):
        forms = ["-{}", "{}.abs()", "~{}", "{} * (k + 1)", "{} + 2.0", "{} > k", "{} % 3", "{} // 2"]
        forms += ["{}.clamp(k, 3)", f"{{}}.long().to(lib.{self.choice(DTYPES)})", "{}.float()", "{}.bool()"]
        form, (name, _) = self.choice(forms), self.some()
        # A conversion to a tensor's own type gives the tensor itself.
        return self.define(form.format(name + ".clone()" * (name in self.read_only)))

    def binary(self):
        name, x = self.some()
        forms = [f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "&", "^", "<", "==")]
        forms += ["{}.minimum({})", "lib.where({0} > 0, {0}, {1})"]
        return self.define(self.choice(forms).format(name, self.partner(x, may_grow=True)))

    def reduce(self):
        name, _, axis, _ = self.some_axis()
        forms = [f"{kind}({axis})" for kind in ("sum", "amax", "argmin", "any", "all")]
        return self.define(f"{name}.{self.choice([*forms, 'sum()', 'argmax()', f'min({axis})[1]'])}")

    def rearrange(self):
        name, x, axis, size = self.some_axis()
        twin = self.some(lambda y: y.shape == x.shape)[0]
        forms = [f"{name}.flatten().clone()", f"{name}.flip({axis})", f"lib.cat([{name}, {twin}], {axis})"]
        forms += [f"{name}.gather({axis}, {twin}.long() % {max(size, 1)})", f"F.pad({name}, (1, 2), value=k)"]
        return self.define(self.choice(forms))

    def write(self):
        name, x = self.writable()
        forms = ["{} += {}.clone()", "{}.copy_({}.long().clone())", "{}.fill_(k)", "{0}[{0} > 1] = 1"]
        return self.choice(forms).format(name, self.partner(x, may_grow=False))


class WritingGenerator(Generator):
    """Few shapes and many writes between evaluations, which tempts the planner to reuse buffers."""

    moves: ClassVar = {**Generator.moves, "view": 12, "write": 25, "read": 6, "layer": 0.5}
    sizes = (4, 4, 9)


class UpdatingGenerator(WritingGenerator):
    """Never overwrites a tensor with constants or uploaded data, which no failure would undo."""

    def write(self):
        line = super().write()
        return self.write() if any(map(line.count, ("fill_", "zero_", "copy_", "[...] ="))) else line


class LargeGenerator(Generator):
    """Enough work for threads and blocking."""

    sizes = (1, 3, 8, 16, 19, 33, 64, 130)
    largest = 300_000


class NetGenerator(Generator):
    """Chains of layers, as the planner meets them in training."""

    moves: ClassVar = {"layer": 12, "activate": 5, "shortcut": 4, "forget": 25, "read": 0.3, "view": 0.5}
    sizes = (1, 3, 6, 16, 16, 24, 32)
    largest = 300_000

    def create(self):
        sides = [self.random.randint(4, 20) for _ in range(2)]
        image = self.fresh(self.choice([1, 2, 5, 16, 35]), self.choice(self.sizes), *sides)
        return self.define(image + self.choice(["", ".requires_grad_()"]))

    def some(self, condition=lambda x: True):
        """The latest activation."""
        first = next(iter(self.tensors))
        fitting = [(n, x) for n, x in self.tensors.items() if x.grad_fn or n == first]
        return [pair for pair in fitting if condition(pair[1])][-1]

    def activate(self):
        forms = ["{}.relu()", "{}.relu()", "F.leaky_relu({}, 0.2)", "{}.tanh()"]
        return self.define(self.choice(forms).format(self.some()[0]))

    def shortcut(self):
        name, x = self.some()
        other = self.choice([n for n, y in self.tensors.items() if y.shape == x.shape])
        return self.define(self.choice([f"{name} + {other}", f"lib.cat([{name}, {other}], 1)"]))

    def finish(self):
        self.attempt(self.spend_graph)
