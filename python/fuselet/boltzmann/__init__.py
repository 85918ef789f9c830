"""Boltzmann machines: general, restricted and deep ones, and deep belief nets."""

from fuselet.boltzmann.coding import binarize as binarize
from fuselet.boltzmann.dbm import DBM as DBM
from fuselet.boltzmann.dbn import DBN as DBN
from fuselet.boltzmann.deep_trainers import DBMTrainer as DBMTrainer, DBNTrainer as DBNTrainer
from fuselet.boltzmann.general import BoltzmannMachine as BoltzmannMachine
from fuselet.boltzmann.model import Model as Model
from fuselet.boltzmann.partition import Estimate as Estimate
from fuselet.boltzmann.pictures import (
    draw_filters as draw_filters,
    draw_samples as draw_samples,
    plot_likelihood as plot_likelihood,
)
from fuselet.boltzmann.rbm import RBM as RBM
from fuselet.boltzmann.trainer import BoltzmannTrainer as BoltzmannTrainer, RBMTrainer as RBMTrainer
