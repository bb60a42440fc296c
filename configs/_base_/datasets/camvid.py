# CamVid, 11 classes, at a size that a CPU can train: four 224x224 crops per step.
_base_ = 'custom.py'

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomScaleCrop', crop_size=(224, 224)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='FastPackSegInputs'),
]
train_dataloader = dict(
    num_workers=0, dataset=dict(data_root='data/camvid', pipeline=train_pipeline)
)
val_dataloader = dict(num_workers=0, dataset=dict(data_root='data/camvid'))
test_dataloader = val_dataloader
