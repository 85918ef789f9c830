"""A DCGAN (Radford, Metz and Chintala) for 32x32 copies of a folder of photos."""

import argparse
from pathlib import Path

from fuselet.vision.utils import save_image

import fuselet as torch
from fuselet import nn, optim
from fuselet.utils.data import DataLoader
from fuselet.vision import datasets, transforms


def weights_init(m: nn.Module) -> None:
    classname = m.__class__.__name__
    if "Conv" in classname:
        nn.init.normal_(m.weight.data, 0.0, 0.02)
    elif "BatchNorm" in classname:
        m.weight.data.normal_(1.0, 0.02)
        m.bias.data.fill_(0)


class Generator(nn.Module):
    def __init__(self, nz: int, width: int) -> None:
        super().__init__()

        def up(inputs: int, outputs: int, stride: int = 2, padding: int = 1) -> list[nn.Module]:
            convolution = nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False)
            return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(True)]

        self.main = nn.Sequential(
            *up(nz, width * 4, stride=1, padding=0),
            *up(width * 4, width * 2),
            *up(width * 2, width),
            nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False),
            nn.Tanh(),
        )

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        return self.main(z)


class Discriminator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)]
        for channels in (width, width * 2):
            layers.append(nn.Conv2d(channels, channels * 2, 4, 2, 1, bias=False))
            layers += [nn.BatchNorm2d(channels * 2), nn.LeakyReLU(0.2, inplace=True)]
        self.main = nn.Sequential(*layers, nn.Conv2d(width * 4, 1, 4, bias=False), nn.Sigmoid())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.main(images).view(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="has subfolders of images")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--nz", type=int, default=100, help="the size of the noise")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--lr", type=float, default=2e-4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default="dcgan")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = torch.device(args.device)
    args.out.mkdir(exist_ok=True)
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.5] * 3)])
    dataset = datasets.ImageFolder(root=args.folder, transform=transform)
    loader = DataLoader(dataset, args.batch_size, shuffle=True, num_workers=args.workers, drop_last=True)

    netG = Generator(args.nz, args.width).to(device).apply(weights_init)
    netD = Discriminator(args.width).to(device).apply(weights_init)
    optimizerG = optim.Adam(netG.parameters(), lr=args.lr, betas=(0.5, 0.999))
    optimizerD = optim.Adam(netD.parameters(), lr=args.lr, betas=(0.5, 0.999))
    criterion = nn.BCELoss()
    fixed_noise = torch.randn(64, args.nz, 1, 1, device=device)

    for epoch in range(1, args.epochs + 1):
        for i, (real, _) in enumerate(loader):
            real = real.to(device)
            label = torch.full((real.size(0),), 0.9, dtype=torch.float, device=device)
            fake = netG(torch.randn(real.size(0), args.nz, 1, 1, device=device))

            netD.zero_grad()
            output = netD(real)
            errD_real = criterion(output, label)
            errD_real.backward()
            D_x = output.mean().item()
            errD_fake = criterion(netD(fake.detach()), label.fill_(0))
            errD_fake.backward()
            optimizerD.step()

            netG.zero_grad()
            errG = criterion(netD(fake), label.fill_(1))
            errG.backward()
            optimizerG.step()

            if i % 100 == 0:
                errD = errD_real + errD_fake
                print(f"[{epoch}][{i}/{len(loader)}] loss D {errD:.4f}, loss G {errG:.4f}, D(x) {D_x:.4f}")

        with torch.no_grad():
            save_image(netG(fixed_noise).detach().cpu(), args.out / "samples.png", normalize=True)
        torch.save(netG.state_dict(), args.out / "netG.pth")


if __name__ == "__main__":
    main()
