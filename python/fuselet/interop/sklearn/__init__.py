"""Estimators for scikit-learn's pipelines and searches."""

from fuselet.interop.sklearn.rbm import BernoulliRBM
from fuselet.interop.sklearn.supervised import Classifier, Regressor

__all__ = ["BernoulliRBM", "Classifier", "Regressor"]
