# SPFormer-T/16 as the paper has it, from random weights: Tables 4 and 5 at a small scale.
_base_ = [
    '../../_base_/models/spformer_s16_paper.py',
    '../../_base_/datasets/camvid.py',
    '../../_base_/schedules/scratch_4k.py',
    '../../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    backbone=dict(arch='tiny', img_size=224),
    decode_head=dict(in_channels=(32, 192), channels=32, num_classes=11),
    test_cfg=dict(mode='slide', crop_size=(224, 224), stride=(144, 128)),
)
train_dataloader = dict(batch_size=8)
