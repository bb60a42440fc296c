_base_ = [
    '../_base_/models/classifier.py',
    '../_base_/datasets/imagenet.py',
    '../_base_/schedules/deit_300e.py',
    '../_base_/runtimes/classification.py',
]

model = dict(
    backbone=dict(type='SPFormer'),
    neck=dict(type='GlobalAveragePooling'),
)
