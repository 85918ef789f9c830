"""Fine-tunes ImageNet's ResNet-18: first a new head on frozen layers, and then the last stage too."""

import argparse
import copy
from pathlib import Path

import fuselet as torch
from fuselet import nn, optim
from fuselet.utils.data import DataLoader
from fuselet.vision import datasets, models, transforms


def make_loaders(folder: Path, size: int, batch_size: int) -> dict[str, DataLoader]:
    framing = {
        "train": [transforms.RandomResizedCrop(size, scale=(0.5, 1.0)), transforms.RandomHorizontalFlip()],
        "val": [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)],
    }
    finish = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    loaders = {}
    for phase, steps in framing.items():
        dataset = datasets.ImageFolder(folder / phase, transforms.Compose(steps + finish))
        loaders[phase] = DataLoader(dataset, batch_size=batch_size, shuffle=phase == "train")
    return loaders


def freeze_statistics(module: nn.Module) -> None:
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        module.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has train/CLASS/*.jpg and val/CLASS/*.jpg")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--frozen-epochs", type=int, default=2, help="in which only the head learns")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--out", default="fine_tuned.pth")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device(args.device)
    loaders = make_loaders(args.folder, args.size, args.batch_size)
    classes = loaders["train"].dataset.classes

    model = models.resnet18(weights=models.ResNet18_Weights.DEFAULT)
    for parameter in model.parameters():
        parameter.requires_grad = False
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    model = model.to(device)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = optim.SGD(filter(lambda p: p.requires_grad, model.parameters()), lr=args.lr, momentum=0.9)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)
    best_accuracy, best_weights = -1.0, None

    for epoch in range(args.epochs):
        if epoch == args.frozen_epochs:
            model.layer4.requires_grad_(True)
            optimizer.add_param_group({"params": model.layer4.parameters(), "lr": args.lr / 10})
        for phase, loader in loaders.items():
            model.train(phase == "train").apply(freeze_statistics)
            running_loss, corrects = 0.0, 0
            for inputs, labels in loader:
                inputs, labels = inputs.to(device), labels.to(device)
                with torch.set_grad_enabled(phase == "train"):
                    outputs = model(inputs)
                    loss = criterion(outputs, labels)
                if phase == "train":
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                running_loss += loss.item() * inputs.size(0)
                corrects += torch.sum(outputs.argmax(dim=1) == labels.data)
            mean_loss, accuracy = running_loss / len(loader.dataset), corrects.double() / len(loader.dataset)
            print(f"epoch {epoch + 1}, {phase}: loss {mean_loss:.4f}, accuracy {accuracy:.2%}")
        scheduler.step()
        if accuracy > best_accuracy:
            best_accuracy, best_weights = accuracy, copy.deepcopy(model.state_dict())

    model.load_state_dict(best_weights)
    torch.save({"classes": classes, "state_dict": model.state_dict()}, args.out)
    print(f"best accuracy {best_accuracy:.2%}")


if __name__ == "__main__":
    main()
