"""The test set of a trained model."""

from spformer_mm.apis.predictor import Predictor

from .labeled_images import LabeledImages


def load_test_set(predictor: Predictor, data_root: str | None, limit: int | None) -> LabeledImages:
    stored_meta = predictor.meta.get('dataset_meta') or {}
    return LabeledImages(predictor.config, stored_meta, data_root, limit)
