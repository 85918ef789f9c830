"""A convolutional classifier of MNIST (LeCun, Cortes and Burges), with checkpoints to resume from."""

import argparse
from pathlib import Path

import fuselet as torch
import fuselet.nn.functional as F
from fuselet import nn, optim
from fuselet.optim.lr_scheduler import StepLR
from fuselet.utils.data import DataLoader
from fuselet.vision import datasets, transforms


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, kernel_size=5, padding=2)
        self.conv2 = nn.Conv2d(16, 32, kernel_size=3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(32)
        self.dropout = nn.Dropout(0.3)
        self.fc1 = nn.Linear(32 * 7 * 7, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.bn(self.conv2(x))), 2)
        x = F.relu(self.fc1(self.dropout(x.view(x.size(0), -1))))
        return F.log_softmax(self.fc2(x), dim=1)


def train(model: Net, loader: DataLoader, optimizer: optim.Optimizer, device: torch.device) -> float:
    model.train()
    running_loss = 0.0
    for images, labels in loader:
        images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        optimizer.zero_grad()
        loss = F.nll_loss(model(images), labels)
        loss.backward()
        optimizer.step()
        running_loss += loss.item() * images.size(0)
    return running_loss / len(loader.dataset)


@torch.no_grad()
def test(model: Net, loader: DataLoader, device: torch.device) -> torch.Tensor:
    """Returns the confusion matrix."""
    model.eval()
    confusion = torch.zeros(100, dtype=torch.long, device=device)
    for images, labels in loader:
        _, predicted = torch.max(model(images.to(device)), 1)
        confusion += torch.bincount(labels.to(device) * 10 + predicted, minlength=100)
    return confusion.view(10, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="where MNIST is, or is downloaded to")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--lr", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--checkpoint", type=Path, default="mnist.pt")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    device = torch.device(args.device)
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    train_set = datasets.MNIST(args.data, train=True, download=True, transform=transform)
    test_set = datasets.MNIST(args.data, train=False, transform=transform)
    train_loader = DataLoader(train_set, args.batch_size, shuffle=True, pin_memory=device.type == "cuda")
    test_loader = DataLoader(test_set, batch_size=500)

    model = Net().to(device)
    print(f"{sum(p.numel() for p in model.parameters() if p.requires_grad):,} parameters")
    optimizer = optim.SGD(model.parameters(), lr=args.lr, momentum=0.9, weight_decay=5e-4)
    scheduler = StepLR(optimizer, step_size=1, gamma=0.5)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    done = 0
    if args.resume:
        checkpoint = torch.load(args.checkpoint, map_location=device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        done = checkpoint["epoch"]

    for epoch in range(done + 1, args.epochs + 1):
        lr = scheduler.get_last_lr()[0]
        loss = train(model, train_loader, optimizer, device)
        scheduler.step()
        confusion = test(model, test_loader, device)
        accuracy = 100.0 * confusion.diag().sum() / confusion.sum()
        print(f"epoch {epoch}: lr {lr:.4f}, loss {loss:.4f}, test accuracy {accuracy:.2f}%")
        torch.save({"epoch": epoch} | {name: p.state_dict() for name, p in parts.items()}, args.checkpoint)


if __name__ == "__main__":
    main()
