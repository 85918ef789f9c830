"""Tells voices apart from a quarter of a second of raw sound, with 1-D convolutions.

python examples/voices.py FOLDER [--device cuda]

FOLDER has a subfolder of 16-bit mono WAV files for each class. Debian's packages
asterisk-core-sounds-{en,fr,it,ru}-wav put four voices at 8 kHz into /usr/share/asterisk/sounds.
"""

import argparse
import wave
from pathlib import Path

import numpy as np

import fuselet as fl

SAMPLES = 2048
PATTERN = "INPUT -> CONV(16, 32, stride=4) -> BN -> RELU -> [CONV5 -> BN -> RELU -> POOL(4)]*3 -> GAP -> FC"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path, help="has a subfolder of WAV files for each class")
parser.add_argument("--device", default="cpu")
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()


def clips(path: Path) -> np.ndarray:
    """The pieces of a recording that are not silent, all at one loudness."""
    with wave.open(str(path)) as file:
        if (file.getsampwidth(), file.getnchannels()) != (2, 1):
            raise SystemExit(f"{path} is not 16-bit mono")
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
    pieces = sound[: len(sound) // SAMPLES * SAMPLES].reshape(-1, 1, SAMPLES)
    pieces = pieces[pieces.std(axis=(1, 2)) > 0.01]
    return pieces / pieces.std(axis=2, keepdims=True)


def labelled(recordings: list[tuple[Path, int]]) -> tuple[np.ndarray, np.ndarray]:
    sounds = [clips(path) for path, _ in recordings]
    return np.concatenate(sounds), np.repeat([label for _, label in recordings], list(map(len, sounds)))


voices = sorted(path for path in args.folder.iterdir() if path.is_dir() and not path.is_symlink())
recordings = [(path, label) for label, voice in enumerate(voices) for path in sorted(voice.rglob("*.wav"))]
# Whole recordings are held out, since the pieces of one resemble each other.
test = labelled(recordings[::5])
del recordings[::5]

fl.manual_seed(0)
net = fl.models.from_pattern(PATTERN, (1, SAMPLES), classes=len(voices)).to(args.device)
fl.summary(net, (1, SAMPLES))
trainer = fl.Trainer(net, fl.optim.Adam(net.parameters(), lr=5e-3), schedule="one_cycle")
trainer.fit(labelled(recordings), args.epochs, batch_size=64)
print(
    f"test accuracy {trainer.evaluate(test)['accuracy']:.2%} on {len(test[0])} clips of {len(voices)} voices"
)
