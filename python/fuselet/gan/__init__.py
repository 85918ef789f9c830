"""Generative adversarial networks: the models, their objectives, and ways to see and measure them."""

from fuselet.gan.augment import DiffAugment
from fuselet.gan.builtin import DCGAN, MLPGAN
from fuselet.gan.distances import PrecisionRecall, frechet_distance, kernel_distance, precision_recall
from fuselet.gan.measures import Measures, ResNetFeatures, compare, measure
from fuselet.gan.model import GAN
from fuselet.gan.objectives import OBJECTIVES, Objective, gradient_penalty, r1_penalty
from fuselet.gan.pictures import Neighbours, interpolation_grid, nearest_examples, nearest_grid, sample_grid
from fuselet.gan.trainer import GANTrainer

__all__ = [
    "DCGAN",
    "GAN",
    "MLPGAN",
    "OBJECTIVES",
    "DiffAugment",
    "GANTrainer",
    "Measures",
    "Neighbours",
    "Objective",
    "PrecisionRecall",
    "ResNetFeatures",
    "compare",
    "frechet_distance",
    "gradient_penalty",
    "interpolation_grid",
    "kernel_distance",
    "measure",
    "nearest_examples",
    "nearest_grid",
    "precision_recall",
    "r1_penalty",
    "sample_grid",
]
