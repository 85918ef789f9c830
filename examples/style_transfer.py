"""Paints one photo in the style of another (Gatys, Ecker and Bethge), with a pretrained ResNet-18.

python examples/style_transfer.py CONTENT.jpg STYLE.jpg [--device cuda]

The picture shows the content, the style and the result.
"""

import argparse

import numpy as np
from PIL import Image, ImageOps

import fuselet as fl
from fuselet import nn

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("content")
parser.add_argument("style")
parser.add_argument("--device", default="cpu")
parser.add_argument("--pretrained", default="timm/resnet18.a1_in1k", help="or a safetensors file")
parser.add_argument("--size", type=int, default=320, help="of the longer side")
parser.add_argument("--steps", type=int, default=150)
parser.add_argument("--style-weight", type=float, default=30.0)
parser.add_argument("--out", default="style_transfer.png")
args = parser.parse_args()

content_photo, style_photo = (
    ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in (args.content, args.style)
)
size = ImageOps.contain(content_photo, (args.size, args.size)).size
pixels = np.stack([ImageOps.fit(photo, size) for photo in (content_photo, style_photo)])
photos = fl.tensor(pixels, device=args.device).movedim(3, 1) / 255
mean, std = photos.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
content, style = (photos - mean) / std
# Colours move slowly under the gradient, so the search starts with those of the style.
(old_mean, old_std), (new_mean, new_std) = (
    (x.mean((1, 2), True), x.std((1, 2), keepdim=True)) for x in (content, style)
)
recoloured = (content - old_mean) / (old_std + 1e-5) * new_std + new_mean

net = fl.models.resnet18(pretrained=args.pretrained).to(args.device)
net.maxpool = nn.AvgPool2d(3, 2, padding=1)  # It spreads the gradient over every pixel.
losses = []
result = fl.models.style_transfer(
    net,
    content,
    style,
    content_layers=["layer1"],
    style_layers=["conv1", "relu", "layer1", "layer2"],
    style_weight=args.style_weight,
    smoothness=5.0,
    start=recoloured,
    steps=args.steps,
    callback=lambda image, loss: losses.append(loss),
)
print(f"the loss fell from {losses[0]:.3f} to {min(losses):.3f} in {len(losses)} evaluations")
fl.data.save_image([*photos, result * std + mean], args.out)
