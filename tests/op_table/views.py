from support.cases import Case
from support.inputs import DTYPES, normal, small

OF_A_BLOCK = [
    "x.reshape(6, -1), x.view(-1), x.view((4, 6)), lib.reshape(x, [2, 12])",
    "x.flatten(), x.flatten(1), lib.flatten(x, 0, 1), x.unflatten(2, (2, -1))",
    "x.unsqueeze(0), x.unsqueeze(-1), x[:, :1].squeeze(), x[:1].squeeze(0), x.squeeze(1)",
    "x[:1, :, :1].squeeze((0, 2))",
    "x.permute(2, 0, 1), x.permute((1, -1, 0)), x.transpose(0, -1), x.mT, x[0].T, x[1].t()",
    "x.movedim(0, 2), lib.movedim(x, (0, 1), (2, 0))",
    "x.permute(2, 0, 1).reshape(8, 3)",
    "x.transpose(0, 1).reshape(2, 3, 4).transpose(1, 2).reshape(3, 8)",
    "x.transpose(0, 2).contiguous().view(-1)",
    "x[:, 1:].reshape(-1), x[..., ::2].flatten(1)",
    "x.narrow(2, 1, 2), x.narrow(1, -2, 2), x.narrow(0, 1, 0), x.select(1, 2), x.select(-1, -1)",
    "x.split(3, 2), x.split([1, 0, 2], dim=1)",
    "x.chunk(2, 1), x.chunk(3, -1), x.chunk(5)",
    "x.unbind(1), list(x)",
    "x.split(1, 1)[1]",
    "x.flip(0), x.flip(1, 2), lib.flip(x, [-1]), x.flip(2)[..., 1:].flip(2)",
    "x.flip(1).reshape(3, 8).flip(1).sum(0)",
    "x[:, :1].expand(5, -1, 7, 4), x.broadcast_to((2, 2, 3, 4)), x[0, 0].expand_as(x)",
    "x[:, :1].expand(2, 5, 4).reshape(10, 4)",
    "x.repeat(2, 1, 3), x.repeat(2, 1, 2, 1), x.repeat(1, 0, 1)",
    "x.flatten().view_as(x), x.mT.reshape_as(x)",
    "x.tril(), x.triu(), x.tril(-1), lib.triu(x, diagonal=2), x.tril(9)",
    "x.clone(), x.detach(), x * x.detach()",
    "lib.cat([x, x * 2]), lib.cat((x, x[:, :1], x.exp()), dim=1), lib.cat([x], -1)",
    "lib.cat([x[..., :0], x, x.flip(0)], 2)[..., 3:6]",
    "lib.stack([x, -x]), lib.stack([x, x.sin(), x], dim=-1), lib.stack(x.unbind(0), 1)",
    "F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 0), value=1.5), F.pad(x, (1, 1, 1, 1, 1, 1))",
    "F.pad(x, (-1, 2, 1, -2)), F.pad(x, (0, 0))",
]

# Each writes into y, a copy of x, through a view.
WRITES = [
    "y[0].fill_(1)",
    "y[1] += v",
    "y[:, 1].mul_(v)",
    "y[..., 1::2].zero_()",
    "y.transpose(0, 2)[1].copy_(x[..., 0].t())",
    "y.view(6, 4)[2:5].add_(v)",
    "y.view(-1)[3:17:2].mul_(3)",
    "y.permute(1, 0, 2)[1:][0].sub_(v).relu_()",
    "y.narrow(1, 1, 2).unsqueeze(0).squeeze(0).copy_(v)",
    "y.unflatten(2, (2, 2))[:, :, 1].neg_()",
    "y[0] = y[1]",
    "z = y[0]; y *= 2; y = y + z",
    "z = y[0]; w = y[:, 1]; z += 1; w *= v; y = y + z + w[:, None]",
    "z = y * 1; y[0] = 7; y = y * z",
    "y.copy_(v); y[1].fill_(v[0])",
]

CASES = [
    *(Case(source, x=(2, 3, 4), twice="detach" not in source) for source in OF_A_BLOCK),
    *(Case(f"y = x.clone(); {write}; y", x=(2, 3, 4), v=(4,)) for write in WRITES),
    Case("x.reshape(1, 1), x.flatten(), x.unsqueeze(0), x.expand(3), x.t(), x.squeeze()", x=()),
    Case("lib.stack([x, y]), x.repeat(2, 2)", x=(), y=()),
    Case("x.reshape(0, 6), x.permute(2, 0, 1), x.flatten(1), x.flip(1), lib.cat([x, x], 1)", x=(0, 2, 3)),
    Case("lib.cat([x, y, z])", x=(2,), y=normal(3).to("float64"), z=small("int64", 4)),
    Case("lib.cat([x[i] * i for i in range(70)])", x=(70, 3)),
    Case("lib.cat([x, y], 1).permute(0, 2, 3, 1).flatten(1)", x=(9, 17, 21, 23), y=(9, 6, 21, 23)),
    *(Case("x.t().reshape(-1)", x=shape) for shape in ((8, 8), (33, 65), (3, 1000), (515, 517))),
    Case("x.permute(0, 2, 3, 1).reshape(-1)", x=(8, 35, 33, 31)),
    Case("x.flip(0), x.flip(1), x.t().flip(0), lib.stack([x, x], 2), x.t().contiguous()", x=(1031, 3)),
    Case("x.flip(0, 1), F.pad(x, (3, 1, 2, 2))", x=(301, 303)),
    *(
        Case(
            "x.t().reshape(-1), x.flip(1), lib.cat([x, x], 1), F.pad(x, (1, 2)), x.tril()", x=small(t, 19, 21)
        )
        for t in DTYPES
    ),
]
