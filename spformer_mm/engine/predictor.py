"""The documented import path of ``Predictor``."""

from spformer_mm.apis.predictor import Predictor

__all__ = ['Predictor']
