"""The classic architectures, nets from the textbook notation, and style transfer."""

from fuselet.models.autoencoder import Autoencoder, ConvAutoencoder, DenseAutoencoder
from fuselet.models.catalog import CLASSIFIERS, classifier, default_pattern
from fuselet.models.inception import GoogLeNet, Inception, googlenet
from fuselet.models.lenet import lenet5, lenet5_1998
from fuselet.models.mlp import MLP
from fuselet.models.notation import PatternError
from fuselet.models.pattern import from_pattern
from fuselet.models.perceptron import Perceptron
from fuselet.models.plain import (
    alexnet,
    alexnet_2012,
    vgg,
    vgg11,
    vgg11_bn,
    vgg13,
    vgg13_bn,
    vgg16,
    vgg16_bn,
    vgg19,
    vgg19_bn,
    zfnet,
)
from fuselet.models.pretrained import load_pretrained
from fuselet.models.resnet import (
    BasicBlock,
    Bottleneck,
    ResNet,
    SqueezeExcitation,
    resnet9,
    resnet18,
    resnet20,
    resnet34,
    resnet50,
    se_resnet18,
    se_resnet34,
    se_resnet50,
)
from fuselet.models.segnet import BayesianSegNet
from fuselet.models.style import gram_matrix, layer_outputs, style_transfer
from fuselet.models.weights import ResNet18_Weights, ResNet34_Weights, ResNet50_Weights

__all__ = [
    "CLASSIFIERS",
    "MLP",
    "Autoencoder",
    "BasicBlock",
    "BayesianSegNet",
    "Bottleneck",
    "ConvAutoencoder",
    "DenseAutoencoder",
    "GoogLeNet",
    "Inception",
    "PatternError",
    "Perceptron",
    "ResNet",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "SqueezeExcitation",
    "alexnet",
    "alexnet_2012",
    "classifier",
    "default_pattern",
    "from_pattern",
    "googlenet",
    "gram_matrix",
    "layer_outputs",
    "lenet5",
    "lenet5_1998",
    "load_pretrained",
    "resnet9",
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "se_resnet18",
    "se_resnet34",
    "se_resnet50",
    "style_transfer",
    "vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
    "zfnet",
]
