# Initialized to reproduce timm's DeiT-S, including its classifier; fine-tuned for 30 epochs.
_base_ = [
    '../_base_/models/classifier.py',
    '../_base_/datasets/imagenet.py',
    '../_base_/schedules/deit_300e.py',
    '../_base_/runtimes/classification.py',
]

model = dict(
    backbone=dict(type='SPFormer', token_start='conv', prefix_tokens=1, out_type='cls_token'),
    head=dict(init_cfg=None),
    init_cfg=dict(type='PretrainedViT', model='deit_small_patch16_224.fb_in1k'),
)

optim_wrapper = dict(
    optimizer=dict(lr=1e-4),
    paramwise_cfg=dict(custom_keys=dict(stages=dict(lr_mult=10.0))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=1e-3, end=1, convert_to_iter_based=True),
    dict(type='CosineAnnealingLR', eta_min=1e-6, begin=1),
]
train_cfg = dict(max_epochs=30)
