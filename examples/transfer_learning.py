"""Teaches a ResNet-18 with ImageNet weights new classes, by fitting only its last layer.

python examples/transfer_learning.py FOLDER [--device cuda]
"""

import argparse

import fuselet as fl
import fuselet.nn.functional as F

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", help="images that fl.data.load can read, with a train and a test split")
parser.add_argument("--device", default="cpu")
parser.add_argument("--pretrained", default="timm/resnet18.a1_in1k", help="or a safetensors file")
parser.add_argument("--size", type=int, default=128)
parser.add_argument("--images", type=int, default=1000, help="how many to draw from each split")
args = parser.parse_args()

fl.manual_seed(0)
normalize = fl.data.transforms.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
train, test = (fl.data.load(args.folder, split, channels=3) for split in ("train", "test"))
net = fl.models.resnet18(num_classes=len(fl.data.classes_of(train)), pretrained=args.pretrained)
net.to(args.device).eval()


@fl.no_grad()
def features(data: fl.data.Dataset) -> tuple[fl.Tensor, fl.Tensor]:
    images, labels = (part.to(args.device) for part in data[fl.randperm(len(data))[: args.images]])
    pooled = []
    for batch in images.split(50):
        resized = F.interpolate(batch, (args.size, args.size), mode="bilinear")
        pooled += fl.models.layer_outputs(net, ["avgpool"], normalize(resized))
        fl.evaluate()
    return fl.cat(pooled).flatten(1), labels


optimizer = fl.optim.AdamW(net.fc.parameters(), lr=1e-2, weight_decay=0.5)
trainer = fl.Trainer(net.fc, optimizer, schedule="cosine")
trainer.fit(features(train), epochs=30, batch_size=50, progress=False)
print(f"test accuracy {trainer.evaluate(features(test))['accuracy']:.2%}")
