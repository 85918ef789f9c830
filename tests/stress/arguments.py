"""Writes arguments as source: plausible ones from a parameter's name and annotation, and odd ones."""

import re

from support.inputs import DTYPES

INTEGERS = ["0", "1", "-1", "2", "-2", "3", "7", "-7", "17", "True", "np.int64(2)", "lib.tensor(1)", "2.0"]
INTEGERS += ["2**31 - 1", "2**36 + 1", "-2**36", "2**62", "2**63 - 1", "-2**63", "2**70"]
NUMBERS = ["0", "0.0", "1", "-1", "0.5", "-0.5", "2.5", "300", "1e-30", "1e30", "-1e300", "nan", "inf"]
NUMBERS += ["-inf", "np.float32(0.5)", "lib.tensor(0.5)", "False", "2**62", "2**70"]
STRANGERS = ["None", "None", "'text'", "''", "()", "[]", "{}", "object()", "[None]", "('a', 'b')", "1", "1.5"]
STRANGERS += ["[[1], [2, 3]]", "1j", "b'ab'", "lib.float32", "np.ones((2, 3))", "new(2, 3)"]
STRANGERS += ["(new(2), new(2))"]
SPECIALS = ["nan", "inf", "-inf", "0.0", "1e30"]
WORDS = {
    "reduction": ["mean", "sum", "none"],
    "mode": ["nearest", "bilinear", "bicubic", "linear", "area", "reflect", "replicate", "circular", "max"],
    "padding_mode": [
        "zeros",
        "reflect",
        "replicate",
        "circular",
        "border",
        "reflection",
        "edge",
        "symmetric",
    ],
    "interpolation": ["nearest", "bilinear", "linear", "lower", "midpoint"],
    "nonlinearity": ["relu", "tanh", "leaky_relu"],
    "rounding_mode": ["floor", "trunc"],
    "reduce": ["sum", "mean", "amax", "amin"],
    "equation": ["...i->i...", "...i,...i", "ij,jk", "ii", "...", "i,j"],
    "approximate": ["tanh"],
    "indexing": ["xy", "ij"],
    "side": ["left", "right"],
    "line_search_fn": ["strong_wolfe"],
    "average": ["micro", "weighted"],
    "metric": ["f1", "top_2_accuracy"],
    "name": ["weight"],
    "device": ["cpu"],
}
NORMAL = "lib.distributions.Normal(new(2), 1.0)"
# What chance would not find. Each key is searched for in the subject's name and the parameter's.
EXAMPLES = {
    r"(item|__(float|int|index|bool|format)__) self": "index(2, 1).sum()",
    r"(squeeze|transpose|\.t)_ self": "index(2, 2, 1)",
    "__format__ spec": "'.1f'",
    "bincount (input|self)": "index(3, 4)",
    "broadcast_shapes shapes": "((2, 1), (3,),)",
    "^device type": "'cpu'",
    r"\.to args": "(lib.float64,)",
    "(ToDtype|ConvertImageDtype) dtype": "lib.float32",
    "ImageDataset ": "(index(256, 2, 1, 2, 2).byte(),)",
    "locally_connected input": "new(2, 2, 3)",
    "locally_connected weight": "new(2, 1, 2, 2)",
    "vector_to_parameters vec": "new(8)",
    "remove_spectral_norm module": "lib.nn.utils.spectral_norm(lib.nn.Linear(3, 2))",
    "remove_weight_norm module": "lib.nn.utils.weight_norm(filled(lib.nn.Linear(3, 2)))",
    "(Sequential|ModuleList) modules": "(lib.nn.Tanh(),)",
    "DataParallel args": "(new(2, 3),)",
    "Sequential input": "new(2)",
    "ModuleDict modules": "{'a': lib.nn.Tanh()}",
    "ParameterDict parameters": "{'a': lib.nn.Parameter(lib.ones(2))}",
    "OneCycleLR total_steps": "9",
    "SequentialLR schedulers": "[lib.optim.lr_scheduler.ExponentialLR(optimizer(), 0.5)] * 3",
    "Independent base|kl_divergence": NORMAL,
    "Independent reinterpreted": "1",
    "Independent value": "new(2)",
}
SUBSCRIPTS = ["0", "-1", "None", "...", "slice(1, None)", "slice(None, None, 2)", "[1, 0]", "True"]


class Scene:
    """The arguments of one call, which all go with one shape. Equal sizes fit together most often."""

    def __init__(self, random, subject):
        self.random, self.choice, self.subject = random, random.choice, subject
        axes = re.search(r"(\d)d$", subject)
        rank = int(axes[1]) + self.choice([2, 2, 2, 1]) if axes else self.choice([1, 1, 2, 2, 2, 3, 3, 4, 4])
        self.size, even = self.choice([2, 3, 4, 4]), random.random() < 0.7
        self.shape = [self.size if even else random.randint(1, 5) for _ in range(rank)]
        self.maker = self.choice(["new"] * 5 + ["shares"] * 2 + ["index", "flags"])

    def tensor(self, shape=None, maker=None):
        maker, shape = maker or self.maker, self.shape if shape is None else shape
        bound = [min(self.shape)] * (maker == "index")
        return f"{maker}({', '.join(map(str, [*bound, *shape]))})"

    def related(self, *makers):
        shape, n = self.shape, self.size
        shapes = [shape, shape, shape[1:2], shape[-1:], shape[:1] + shape[2:], [n, n], []]
        return self.tensor(self.choice(shapes), self.choice(makers))

    def several(self, item, counts=(1, 2, 2)):
        return f"({' '.join(item() + ',' for _ in range(self.choice(counts)))})"

    def axis(self):
        return str(self.random.randrange(-len(self.shape), len(self.shape)))

    def count(self):
        return str(self.choice([1, 1, 2, 2, 3, self.size, self.size, self.shape[-1], self.shape[:2][-1]]))

    def share(self):
        return self.choice(["0.1", "0.3", "0.5", "0.9", "1.0", "2.0"])

    def sizes(self):
        whole = [str(tuple(self.shape)), str(tuple(self.shape[-1:])), str(tuple(range(len(self.shape))))]
        return self.choice([*whole, self.several(self.count), self.several(self.count)])

    def plausible(self, parameter):
        examples = (
            text for key, text in EXAMPLES.items() if re.search(key, f"{self.subject} {parameter.name}")
        )
        text = (
            next(examples, None)
            or self.by_name(parameter.name, parameter.hint)
            or self.by_hint(parameter.hint)
        )
        return "*" * (parameter.starred and text.startswith("(")) + text

    def by_name(self, name, hint):
        takes_tensors = "Tensor" in hint
        for pattern, applies, make in [
            ("mask|condition", True, lambda: self.tensor(maker="flags")),
            ("index", hint == "object", lambda: self.several(self.subscript)),
            ("indices", "Sequence[Tensor]" in hint, lambda: f"({self.tensor([2], 'index')},)"),
            (
                "index|indices|sorter|repeats",
                takes_tensors,
                lambda: self.related("index"),
            ),
            ("target", True, lambda: self.related("index", "shares")),
            (
                ".*weight|bias|running_.*|vec|q",
                takes_tensors,
                lambda: self.related("shares"),
            ),
            ("grid|theta", True, lambda: self.tensor(self.choice([[*self.shape[:3], 2], [self.size, 2, 3]]))),
            ("dims|source|destination", not takes_tensors, lambda: self.several(self.axis)),
            (r"(\w+_)?(dim|axis|dimension)\d?", not name.startswith(("keep", "embedding")), self.axis),
            ("args|size|shapes?", hint in ("Any", "object") or "Sequence[int]" in hint, self.sizes),
            ("data|ndarray", not takes_tensors, lambda: f"np.ones({self.shape}, np.float32)"),
            ("params|parameters", True, lambda: "parameters()"),
            ("optimizer", True, lambda: "optimizer()"),
            ("module", True, lambda: "filled(lib.nn.Linear(3, 2))"),
            ("image|img|pic", True, self.image),
            ("transforms", True, lambda: "[lambda x: x]"),
            ("lambd|lr_lambda|hook", "Callable" in hint, lambda: "lambda x: x"),
            ("dataset|data_source|sampler|batch", True, lambda: "list(range(6))"),
            ("datasets", True, lambda: "[range(2), range(3)]"),
            ("lengths|weights", True, lambda: self.choice(["(0.5, 0.5)", str([2] * self.size)])),
            ("milestones", True, lambda: "[1, 3]"),
            ("betas|scale|ratio|translate", not takes_tensors, lambda: "(0.5, 0.9)"),
            ("dtype|type", True, lambda: f"lib.{self.choice(DTYPES)}"),
            ("generator", True, lambda: "lib.Generator()"),
            ("hx", True, lambda: self.related("new")),
            (".*", name in WORDS and "int" not in hint, lambda: repr(self.choice(WORDS[name]))),
        ]:
            if applies and re.fullmatch(pattern, name):
                return make()
        return None

    def by_hint(self, hint):
        options = []
        for pattern, make in [
            (r"(Sequence|Iterable|list)\[Tensor|Tensors", lambda: self.several(self.tensor)),
            (r"(?<!\[)\bTensor\b|object|Any", self.tensor),
            (r"(Sequence|tuple)\[int|Size|Dims", self.sizes),
            (r"(?<!\[)\bint\b|Size|object|Any", self.count),
            (r"float|Fill|Rates|Scales", self.share),
            ("bool", lambda: self.choice(["True", "False"])),
            ("PackedSequence$", lambda: "lib.nn.utils.rnn.pack_sequence([new(3, 2), new(1, 2)])"),
        ]:
            options += [make] * bool(re.search(pattern, hint))
        return self.choice(options or [self.count])()

    def subscript(self):
        return self.choice([*SUBSCRIPTS, self.tensor([2], "index"), self.tensor(self.shape[:1], "flags")])

    def image(self):
        channels = self.choice([1, 3])
        return self.choice(
            [f"shares(2, {channels}, 6, 5)", f"picture({channels}, 6, 5)", "index(256, 3, 5, 5).byte()"]
        )

    def odd(self, usual, must_be_tensor=False):
        """Mostly an extreme of the same kind as `usual`, and otherwise something of another type."""
        if not must_be_tensor and self.random.random() < 0.3:
            return self.choice(STRANGERS)
        if items := re.fullmatch(r"(\*?)\((.*),\)", usual) or re.fullmatch(r"(\*?)[(\[](.*)[)\]]", usual):
            return items[1] + self.odd_sequence(re.split(r",\s*(?![^(\[]*[)\]])", items[2]))
        if re.match(r"(new|shares|index|flags)\(", usual):
            return self.odd_tensor(usual)
        if usual.startswith("picture"):
            return f"picture({', '.join(self.choice('11234') for _ in range(3))})"
        if re.fullmatch(r"-?\d+", usual):
            return self.choice(INTEGERS)
        return self.choice(NUMBERS if re.fullmatch(r"[\d.]+", usual) else STRANGERS)

    def odd_sequence(self, items):
        position, form = self.random.randrange(len(items)), self.random.random()
        if form < 0.7:
            items[position] = self.odd(items[position])
        else:
            items = self.choice([[], items[:-1], [*items, items[0]], items * 17])
        return f"({' '.join(item + ',' for item in items)})"

    def odd_tensor(self, usual):
        maker, *numbers = re.findall(r"^\w+|(?<=[( ])\d+", usual)
        shape = [int(size) for size in numbers[maker == "index" :]]
        changed = shape[:] or [1]
        changed[self.random.randrange(len(changed))] = self.choice([0, 0, 1, 7])
        shapes = [changed, changed, changed, [], [0], [0] * len(shape), [1] * 16, shape[1:], [2, *shape]]
        forms = [self.tensor(other, maker) for other in shapes]
        forms += [f"{usual}.to(lib.{dtype})" for dtype in DTYPES]
        forms += [f"{usual}.transpose(0, -1)", f"{self.tensor([], maker)}.expand({shape})", f"({usual} * -3)"]
        forms += [f"({usual} + 9)", f"spoiled({usual}, {self.choice(SPECIALS)})"]
        return self.choice(forms)
