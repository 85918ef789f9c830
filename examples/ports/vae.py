"""A variational autoencoder (Kingma and Welling) of MNIST (LeCun, Cortes and Burges)."""

import argparse

from fuselet.vision.utils import save_image

import fuselet as torch
import fuselet.nn.functional as F
from fuselet import nn, optim
from fuselet.distributions import Normal, kl_divergence
from fuselet.utils.data import DataLoader
from fuselet.vision import datasets, transforms


class VAE(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ELU()),
            *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ELU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 2 * latent)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(latent, 32 * 7 * 7), nn.ELU(), nn.Unflatten(1, (32, 7, 7))),
            *(nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1), nn.ELU()),
            *(nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1), nn.Sigmoid()),
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, Normal]:
        mu, logvar = self.encoder(x).chunk(2, dim=-1)
        std = torch.exp(0.5 * logvar)
        z = mu + std * torch.randn_like(std) if self.training else mu
        return self.decoder(z), Normal(mu, std)


def losses(model: VAE, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The two terms of the negative bound, in nats for an image."""
    reconstruction, posterior = model(x)
    error = F.binary_cross_entropy(reconstruction.view(-1, 784), x.view(-1, 784), reduction="sum")
    return error / len(x), kl_divergence(posterior, Normal(0.0, 1.0)).sum(dim=1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data", help="where MNIST is, or is downloaded to")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--latent", type=int, default=16)
    parser.add_argument("--out", default="vae.png")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device(args.device)
    train_set = datasets.MNIST(args.data, train=True, download=True, transform=transforms.ToTensor())
    test_set = datasets.MNIST(args.data, train=False, transform=transforms.ToTensor())
    train_loader = DataLoader(train_set, batch_size=args.batch_size, shuffle=True)
    test_loader = DataLoader(test_set, batch_size=500)

    model = VAE(args.latent).to(device)
    optimizer = optim.AdamW(model.parameters(), lr=3e-3)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=args.epochs * len(train_loader))

    for epoch in range(1, args.epochs + 1):
        model.train()
        beta = min(1.0, epoch / 2)
        for x, _ in train_loader:
            error, divergence = losses(model, x.to(device))
            optimizer.zero_grad(set_to_none=True)
            (error + beta * divergence).backward()
            optimizer.step()
            scheduler.step()

        model.eval()
        with torch.inference_mode():
            terms = torch.stack([torch.stack(losses(model, x.to(device))) for x, _ in test_loader])
        error, divergence = terms.mean(0)
        print(f"epoch {epoch}: test error {error:.2f}, divergence {divergence:.2f}")

    with torch.no_grad():
        digits = next(iter(test_loader))[0][:8].to(device)
        reconstruction, posterior = model(digits)
        shares = torch.linspace(0, 1, 8, device=device).unsqueeze(1)
        walk = model.decoder(torch.lerp(posterior.mean[0], posterior.mean[1], shares))
        samples = model.decoder(torch.randn(8, args.latent).to(device))
        save_image(torch.cat([digits, reconstruction, walk, samples]).cpu(), args.out, nrow=8)


if __name__ == "__main__":
    main()
