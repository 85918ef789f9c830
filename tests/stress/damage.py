"""Spoils bytes as disks and downloads do, and text and trees as editors and other versions do."""

import copy
import gzip
import io
import json
import re

import fuselet as fl

ODD_NUMBERS = ["0", "1", "-1", "3", "7", "2.5", "65536", str(2**31), str(2**40), str(2**63), "9" * 30]
ODD_VALUES = [
    None,
    True,
    0,
    1,
    -1,
    7,
    2.5,
    2**40,
    2**70,
    float("nan"),
    "",
    "text",
    [],
    [1],
    [[]],
    {},
    {"a": 1},
]
ODD_TOKENS = ["[", "]", "(", ")", "*", "->", "?", ",", "=", "-", ".", "CONV", "FC", "POOL", "GAP", "BN", "x2"]
ODD_TOKENS += ["stride=", "*0", "[" * 40, "*999", "\0", "\n", "\ud800", "\u0663", "1e9", "9" * 5000]


def of_bytes(random, content):
    """Half of the damage falls near the ends, where headers are."""
    size = len(content)
    start = random.choice([random.randrange(size)] * 2 + [random.randrange(min(size, 128))])
    start = random.choice([start] * 3 + [size - 1 - start])
    length = random.choice([1, 1, 2, 4, 8, 64])
    head, piece, tail = content[:start], content[start : start + length], content[start + length :]
    forms = [head, head + tail, head + piece * 2 + tail, content + piece]
    forms += [head + bytes([piece[0] ^ 1 << random.randrange(8)]) + piece[1:] + tail] * 3
    forms += [head + filler * len(piece) + tail for filler in (b"\0", b"\xff", b"\x7f", random.randbytes(1))]
    if numbers := list(re.finditer(rb"\d+", content[:2000])):
        number = random.choice(numbers)
        other = random.choice(ODD_NUMBERS).encode()
        end = number.end() if random.random() < 0.5 else number.start() + len(other)
        forms += [content[: number.start()] + other + content[end:]] * 2
    return random.choice(forms)


def before_gzip(random, content):
    return gzip.compress(of_bytes(random, gzip.decompress(content)))


def of_tree(random, tree, stopping=0.15):
    """Drops or replaces one item. At each depth, the search for it ends with the chance `stopping`."""
    tree = node = copy.deepcopy(tree)
    while True:
        key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or random.random() < stopping:
            break
        node = node[key]
    if random.random() < 0.25:
        del node[key]
    elif isinstance(x := node[key], fl.Tensor) and random.random() < 0.7:
        node[key] = random.choice(
            [x[None], x.flatten()[:0], x.flatten()[:1], x.long(), x.double(), x.numpy()]
        )
    else:
        node[key] = random.choice(ODD_VALUES)
    return tree


def of_json(random, content):
    return json.dumps(of_tree(random, json.loads(content))).encode()


def of_saved_entry(random, content):
    """The file is whole, and one of its entries is not."""
    fl.save(of_tree(random, fl.load(io.BytesIO(content)), stopping=1), file := io.BytesIO())
    return file.getvalue()


def of_safetensors_header(random, content):
    """Its length stays right. As another program's file, it has no checksum. The metadata holds JSON too."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    metadata = header["__metadata__"]
    del metadata["fuselet.crc32"]
    if (key := random.choice(["fuselet.outline", "fuselet.orders", None])) in metadata:
        metadata[key] = of_json(random, metadata[key]).decode()
    else:
        header = of_tree(random, header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[end:]


def of_pattern(random, pattern):
    tokens = re.findall(r"->|[A-Za-z]+|[\d.]+|.", pattern)
    for _ in range(random.choice([1, 1, 2, 4])):
        position = random.randrange(len(tokens))
        others = ODD_NUMBERS if tokens[position].isdigit() else ["", *ODD_TOKENS, *tokens]
        tokens[position] = random.choice(others) + random.choice(["", "", tokens[position]])
    return "".join(tokens)
