_base_ = [
    '../_base_/models/spnet.py',
    '../_base_/datasets/imagenet_superpixels.py',
    '../_base_/schedules/sgd_90e.py',
    '../_base_/runtimes/classification.py',
]
