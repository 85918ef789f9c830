"""An LSTM that learns a text a character at a time, and then writes more of it."""

import argparse
import math
from pathlib import Path

import fuselet as torch
import fuselet.nn.functional as F
from fuselet import nn, optim
from fuselet.utils.data import DataLoader, Dataset

Hidden = tuple[torch.Tensor, torch.Tensor]


class Streams(Dataset):
    """Cuts the text into `count` streams. Each batch goes on where the one before it stopped."""

    def __init__(self, codes: torch.Tensor, count: int, length: int) -> None:
        self.streams = codes[: len(codes) // count * count].view(count, -1)
        self.count, self.length = count, length

    def __len__(self) -> int:
        return (self.streams.size(1) - 1) // self.length * self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        piece, stream = divmod(index, self.count)
        window = self.streams[stream, piece * self.length : (piece + 1) * self.length + 1]
        return window[:-1], window[1:]


class CharLSTM(nn.Module):
    def __init__(self, characters: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, width)
        self.lstm = nn.LSTM(width, width, num_layers=layers, batch_first=True)
        self.dropout = nn.Dropout(0.1)
        self.decoder = nn.Linear(width, characters)
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.3, 0.3)
        for name, parameter in self.lstm.named_parameters():
            if "bias_ih" in name:
                parameter.data[width : 2 * width].fill_(1.0)  # The forget gates start open.

    def forward(self, codes: torch.Tensor, hidden: Hidden) -> tuple[torch.Tensor, Hidden]:
        self.lstm.flatten_parameters()
        output, hidden = self.lstm(self.embedding(codes), hidden)
        return self.decoder(self.dropout(output)), hidden

    def init_hidden(self, batch_size: int) -> Hidden:
        weight = next(self.parameters())
        shape = (self.lstm.num_layers, batch_size, self.lstm.hidden_size)
        return weight.new_zeros(shape), weight.new_zeros(shape)


@torch.no_grad()
def write(model: CharLSTM, start: torch.Tensor, length: int, temperature: float, top_k: int) -> list[int]:
    model.eval()
    written, codes, hidden = start.tolist(), start.unsqueeze(0), model.init_hidden(1)
    for _ in range(length):
        logits, hidden = model(codes, hidden)
        logits = logits[:, -1, :] / temperature
        best, _ = torch.topk(logits, min(top_k, logits.size(-1)))
        logits[logits < best[:, [-1]]] = -float("inf")
        codes = torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)
        written.append(codes.item())
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--length", type=int, default=64, help="characters that a gradient reaches back")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--write", type=int, default=400, help="characters to write")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device(args.device)
    text = args.text.read_text(encoding="utf-8")
    characters = sorted(set(text))
    code_of = {character: code for code, character in enumerate(characters)}
    codes = torch.tensor([code_of[character] for character in text], dtype=torch.long)
    loader = DataLoader(Streams(codes, args.batch_size, args.length), batch_size=args.batch_size)

    model = CharLSTM(len(characters), args.width, args.layers).to(device)
    criterion = nn.CrossEntropyLoss()
    optimizer = optim.Adam(model.parameters(), lr=args.lr)
    scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", factor=0.5, patience=1)

    for epoch in range(1, args.epochs + 1):
        hidden, total = model.init_hidden(args.batch_size), 0.0
        for x, y in loader:
            logits, hidden = model(x.to(device), tuple(h.detach() for h in hidden))
            loss = criterion(logits.reshape(-1, logits.size(-1)), y.to(device).view(-1))
            model.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
            optimizer.step()
            total += loss.item()
        scheduler.step(total / len(loader))
        print(f"epoch {epoch}: perplexity {math.exp(total / len(loader)):.3f}, gradient norm {norm:.3f}")

    written = write(model, codes[:8].to(device), args.write, args.temperature, top_k=10)
    print("".join(characters[code] for code in written))


if __name__ == "__main__":
    main()
